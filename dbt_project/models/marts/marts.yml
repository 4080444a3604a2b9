models:
  - name: monthly_volatility
    description: How much each currency moved against the euro, by month.
    columns:
      - name: currency
        data_tests: [not_null]
      - name: fixings
        description: The number of the month's business days that have been reviewed.
      - name: volatility
        description: The standard deviation of daily changes, annualised. Null for a single fixing.

  - name: anomaly_league
    description: The flagged currencies, ranked by their most unusual move.
    columns:
      - name: currency
        data_tests: [unique]
      - name: worst_day
        data_tests: [not_null]

  - name: settlement_breaks
    description: The orders that were not booked, for operations to chase.
    columns:
      - name: difference
        description: Confirmed less ordered, in euros.
        data_tests: [not_null]
