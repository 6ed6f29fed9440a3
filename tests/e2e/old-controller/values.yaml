# The default shape. The files in shapes/ give the others.
class: nginx
controller: k8s.io/ingress-nginx
version: 1.15.1
replicas: 1
config: {}
addHeaders: {}
tcp: {}
args: []
# By the end of the Service's name.
services:
  controller:
    targets: {http: http, https: https}
containerPorts: {http: 80, https: 443}
