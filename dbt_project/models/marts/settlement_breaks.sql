select
    *,
    coalesce(confirmed_euros, 0) - coalesce(ordered_euros, 0) as difference
from {{ ref('stg_breaks') }}
order by day, order_id
