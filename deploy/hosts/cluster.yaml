# Joins the scheduler that scheduler.sh started. Paths are relative to this file.
kind: scheduler
address: tls://head-node:8786
ca_file: certificates/ca.pem
certificate: certificates/client.pem
key: certificates/client.key
