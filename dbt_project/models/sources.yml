sources:
  - name: fx
    description: The daily review, of the European Central Bank's euro reference rates.
    config:
      meta:
        registry: true
    tables:
      - name: moves
      - name: anomalies

  - name: settlement
    config:
      meta:
        registry: true
    tables:
      - name: reconciliation
