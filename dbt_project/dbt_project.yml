name: treasury
profile: treasury

flags:
  send_anonymous_usage_stats: false

models:
  treasury:
    marts:
      +materialized: table
      +meta:
        publish: true
