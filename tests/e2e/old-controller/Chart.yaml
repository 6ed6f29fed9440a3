apiVersion: v2
name: ingress-nginx
description: The objects that ingress-nginx's chart makes, around a plain nginx that stands in for its Pods
version: 0.0.0
appVersion: 1.15.1
