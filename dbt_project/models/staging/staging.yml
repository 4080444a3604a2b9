models:
  - name: stg_moves
    description: One row per business day and currency.
    columns:
      - name: rate
        description: Units per euro.
        data_tests: [not_null]
      - name: change
        description: The change since the last fixing, as a fraction.
        data_tests: [not_null]

  - name: stg_anomalies
    description: One row per move that the review flagged.
    columns:
      - name: sigmas
        description: The change in standard deviations.
        data_tests: [not_null]

  - name: stg_breaks
    description: One row per order on which the treasury and the counterparty disagree.
    columns:
      - name: order_id
        data_tests: [not_null]
