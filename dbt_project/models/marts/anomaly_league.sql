select
    rank() over (order by max(abs(sigmas)) desc) as place,
    currency,
    count(*) as anomalies,
    first(day order by abs(sigmas) desc, day) as worst_day,
    first(change order by abs(sigmas) desc, day) as worst_change
from {{ ref('stg_anomalies') }}
group by currency
order by place, currency
