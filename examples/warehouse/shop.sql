-- Made-up orders, as a shop's own system would keep them. Ids grow as orders are recorded.
create schema shop;
create table shop.orders (id serial primary key, recorded_at timestamptz, day date, cents int);
insert into shop.orders (recorded_at, day, cents) values
    ('2025-01-01 00:10Z', '2024-12-30', 1000),
    ('2025-01-01 00:20Z', '2024-12-31', 1500),
    ('2025-01-01 09:30Z', '2025-01-01', 1200),
    ('2025-01-01 14:00Z', '2024-12-31', 500),  -- Recorded a day late.
    ('2025-01-01 23:59Z', '2025-01-01', 1800),
    ('2025-01-02 00:00Z', '2025-01-02', 4000);

create schema raw;
create table raw.sales (recorded_on date, day date, cents bigint);
