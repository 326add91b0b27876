apiVersion: v2
name: turnout
description: A message broker for Apache Pulsar clients whose topics can be moved while in use
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
