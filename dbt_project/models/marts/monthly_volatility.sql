select
    date_trunc('month', day)::date as month,
    currency,
    count(*) as fixings,
    -- Rounded, so that the order in which floats are summed does not change the content hash.
    round(stddev_samp(change) * sqrt(252), 8) as volatility
from {{ ref('stg_moves') }}
group by all
order by month, currency
