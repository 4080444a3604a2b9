select day, sum(cents) / 100.0 as euros
from {{ source('raw', 'sales') }}
group by day
