sources:
  - name: raw
    tables:
      - name: sales
        config:
          meta:
            dagster:
              asset_key: [daily, load]  # The step that fills this table.

models:
  - name: revenue
    config: {materialized: table}
    columns:
      - name: day
        data_tests: [unique]
