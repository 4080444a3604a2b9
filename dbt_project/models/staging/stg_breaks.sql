-- A Pydantic model's fields are columns, and a list among them is JSON.
with listed as (
    select "partition"::date as day, unnest(breaks::json[]) as item
    from {{ source('settlement', 'reconciliation') }}
)

select
    day,
    item ->> 'order_id' as order_id,
    item ->> 'reason' as reason,
    (item ->> 'ordered_euros')::decimal(18, 2) as ordered_euros,
    (item ->> 'confirmed_euros')::decimal(18, 2) as confirmed_euros
from listed
