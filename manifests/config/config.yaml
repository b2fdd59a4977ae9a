# Read by the operator and the agents. docs/install.md lists every key.
logging:
  level: info
  format: json
