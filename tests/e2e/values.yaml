# The chart's values in every scenario: its defaults, with shorter waits.
daemon:
  debounce: 1s
  minInterval: 0s
