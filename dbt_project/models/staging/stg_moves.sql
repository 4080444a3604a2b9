select day::date as day, currency, rate, change
from {{ source('fx', 'moves') }}
