select day::date as day, currency, change, sigmas
from {{ source('fx', 'anomalies') }}
