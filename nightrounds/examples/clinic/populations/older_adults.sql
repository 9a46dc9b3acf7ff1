/*---
description: Living patients of 65 and over
*/
select patient_id from rdm.patients where age >= 65 and died_on is null
