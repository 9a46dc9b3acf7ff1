/*---
description: Living patients of 18 and over
*/
select patient_id from rdm.patients where age >= 18 and died_on is null
