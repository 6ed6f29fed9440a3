apiVersion: v2
name: postern
description: A lightweight Kubernetes ingress controller and L7 proxy
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [ingress, proxy]
annotations:
  artifacthub.io/license: Apache-2.0
