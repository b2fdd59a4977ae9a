# Read by the operator and the agents. docs/reference.md lists every key.
logging:
  level: info
  format: json
