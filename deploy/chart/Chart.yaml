apiVersion: v2
name: sweeper
description: The maintenance worker of a multi-tenant platform.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
