/*---
description: One row for each day of the last year
key: [day]
*/
select day::date
from generate_series(:as_of - 364, :as_of, interval '1 day') as day
