select day, currency
from {{ ref('stg_moves') }}
group by all
having count(*) > 1
