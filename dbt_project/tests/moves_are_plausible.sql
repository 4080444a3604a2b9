-- A rate that halves or doubles in a day is far more likely to be bad data than news.
select * from {{ ref('stg_moves') }}
where change not between -0.5 and 1
