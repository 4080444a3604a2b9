resources:
  forecast_run:
    config:
      steps:
        history: {days: 2}
