# Rendered from the Helm chart by deploy/render. Set the image before you apply it: see docs/install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: postern
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Generated from the resource's types.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    gateway.networking.k8s.io/policy: Inherited
  name: routepolicies.postern.dev
spec:
  group: postern.dev
  names:
    categories:
    - gateway-api
    kind: RoutePolicy
    plural: routepolicies
    singular: routepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.ancestors[0].conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Access rules, limits and edits for Gateway API's routes.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              addresses:
                description: Which client addresses may use the route. The others get 403.
                properties:
                  allow:
                    description: >-
                      IP addresses and CIDR ranges. With this list, every other client is denied. An
                      empty one denies all.
                    items:
                      type: string
                    type: array
                  block:
                    description: "The same, and no password overrules it under `satisfy: Any`."
                    items:
                      type: string
                    type: array
                  deny:
                    description: These are denied, even if they are also allowed.
                    items:
                      type: string
                    type: array
                type: object
              affinity:
                description: A cookie keeps a client on one endpoint. It wins over `hash`.
                properties:
                  changeOnFailure:
                    description: Move a session whose endpoint fails.
                    type: boolean
                  domain:
                    description: Its Domain.
                    type: string
                  expires:
                    description: The time until its Expires, such as `48h`.
                    type: string
                  maxAge:
                    description: Its Max-Age, such as `48h`.
                    type: string
                  name:
                    description: The cookie's name.
                    type: string
                  path:
                    description: Its Path (`/`).
                    type: string
                  persistent:
                    description: No session moves when endpoints are added.
                    type: boolean
                  sameSite:
                    description: Its SameSite.
                    enum:
                    - None
                    - Lax
                    - Strict
                    type: string
                  secure:
                    description: Mark it Secure over plain HTTP too.
                    type: boolean
                  spareOldBrowsers:
                    description: Leave `SameSite=None` out for the old browsers that misread it.
                    type: boolean
                required:
                - name
                type: object
              basicAuth:
                description: Asks for a password. The backend does not get Authorization.
                properties:
                  format:
                    description: "`File` (default): htpasswd lines under the key `auth`. `Map`: each key is a user."
                    enum:
                    - File
                    - Map
                    type: string
                  realm:
                    description: The realm in WWW-Authenticate.
                    type: string
                  secretRef:
                    description: The Secret with the users.
                    properties:
                      name:
                        description: Its name.
                        type: string
                      namespace:
                        description: Another namespace needs a ReferenceGrant.
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              blockedReferers:
                description: The same for Referer.
                items:
                  type: string
                type: array
              blockedUserAgents:
                description: Regexes. A request whose User-Agent matches one gets 403.
                items:
                  type: string
                type: array
              clientLimits:
                description: Limits for each client address, counted before sign-in, in each replica.
                properties:
                  burstMultiplier:
                    description: A burst of this many times the rate (5) passes without delay.
                    format: int32
                    minimum: 1
                    type: integer
                  connections:
                    description: Requests in flight.
                    format: int32
                    minimum: 1
                    type: integer
                  connectionsStatus:
                    description: The status for too many in flight. By default, `status`.
                    format: int32
                    maximum: 599
                    minimum: 400
                    type: integer
                  exempt:
                    description: Addresses and ranges that these limits do not apply to.
                    items:
                      type: string
                    type: array
                  requestsPerMinute:
                    description: Requests a minute.
                    format: int32
                    minimum: 1
                    type: integer
                  requestsPerSecond:
                    description: Requests a second.
                    format: int32
                    minimum: 1
                    type: integer
                  status:
                    description: The status for too many requests (429).
                    format: int32
                    maximum: 599
                    minimum: 400
                    type: integer
                type: object
              compression:
                description: Compresses responses.
                properties:
                  brotli:
                    description: For the clients that accept it.
                    properties:
                      level:
                        description: From 1 to 9 for gzip, and to 11 for Brotli (4).
                        format: int32
                        maximum: 11
                        minimum: 0
                        type: integer
                      minSize:
                        description: A shorter response is left alone (`256`).
                        type: string
                      types:
                        description: >-
                          Media types, or `*`. By default HTML, CSS, JavaScript, JSON, XML, SVG and plain
                          text.
                        items:
                          type: string
                        type: array
                      unless:
                        description: Conditions like those of `rules`. It is not used if any holds.
                        items:
                          properties:
                            equals:
                              description: It is this text, which may have variables.
                              type: string
                            matches:
                              description: It matches this regex. In a rule, the groups become `$1` to `$9`.
                              type: string
                            negate:
                              description: The opposite must hold.
                              type: boolean
                            oneOf:
                              description: It is one of these.
                              items:
                                type: string
                              type: array
                            value:
                              description: Text with variables. Without a test, it must be neither empty nor `0`.
                              type: string
                          required:
                          - value
                          type: object
                        type: array
                    type: object
                  gzip:
                    description: With the same fields, for the others.
                    properties:
                      level:
                        description: From 1 to 9 for gzip, and to 11 for Brotli (4).
                        format: int32
                        maximum: 11
                        minimum: 0
                        type: integer
                      minSize:
                        description: A shorter response is left alone (`256`).
                        type: string
                      types:
                        description: >-
                          Media types, or `*`. By default HTML, CSS, JavaScript, JSON, XML, SVG and plain
                          text.
                        items:
                          type: string
                        type: array
                      unless:
                        description: Conditions like those of `rules`. It is not used if any holds.
                        items:
                          properties:
                            equals:
                              description: It is this text, which may have variables.
                              type: string
                            matches:
                              description: It matches this regex. In a rule, the groups become `$1` to `$9`.
                              type: string
                            negate:
                              description: The opposite must hold.
                              type: boolean
                            oneOf:
                              description: It is one of these.
                              items:
                                type: string
                              type: array
                            value:
                              description: Text with variables. Without a test, it must be neither empty nor `0`.
                              type: string
                          required:
                          - value
                          type: object
                        type: array
                    type: object
                type: object
              errorPages:
                description: Sends some errors to another Service, at `/`. The client gets that response.
                properties:
                  backendRef:
                    description: Without it, these errors become a plain 404.
                    properties:
                      name:
                        description: The Service's name.
                        type: string
                      namespace:
                        description: Another namespace needs a ReferenceGrant.
                        type: string
                      port:
                        description: The Service's `port`.
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                    required:
                    - name
                    - port
                    type: object
                  onlyOwnErrors:
                    description: Divert only the proxy's own errors, not the backend's.
                    type: boolean
                  statuses:
                    description: From 400 to 599.
                    items:
                      format: int32
                      maximum: 599
                      minimum: 400
                      type: integer
                    minItems: 1
                    type: array
                required:
                - statuses
                type: object
              externalAuth:
                description: >-
                  Asks a service about each request. 2xx admits, 401 and 403 pass on, and
                  anything else is 500.
                properties:
                  alwaysSetCookie:
                    description: >-
                      Pass the service's Set-Cookie on with any status, not only with success and
                      redirects.
                    type: boolean
                  cacheDurations:
                    description: >-
                      Statuses and how long each is cached, such as `200 202 10m`. By default `200
                      202 401 5m`.
                    items:
                      type: string
                    type: array
                  cacheKey:
                    description: Caches the service's responses, by host, route and this key.
                    type: string
                  method:
                    description: GET by default. Setting it also sends X-Original-URI and X-Scheme.
                    type: string
                  requestHeaders:
                    description: Edits of the headers that the service gets.
                    items:
                      properties:
                        append:
                          description: Add a value, and keep the others.
                          type: boolean
                        name:
                          description: The header's name.
                          type: string
                        value:
                          description: Text with variables. If it comes out empty, the header is removed.
                          type: string
                        when:
                          description: Conditions like those of `rules`. All must hold.
                          items:
                            properties:
                              equals:
                                description: It is this text, which may have variables.
                                type: string
                              matches:
                                description: It matches this regex. In a rule, the groups become `$1` to `$9`.
                                type: string
                              negate:
                                description: The opposite must hold.
                                type: boolean
                              oneOf:
                                description: It is one of these.
                                items:
                                  type: string
                                type: array
                              value:
                                description: Text with variables. Without a test, it must be neither empty nor `0`.
                                type: string
                            required:
                            - value
                            type: object
                          type: array
                      required:
                      - name
                      - value
                      type: object
                    type: array
                  requestRedirect:
                    description: Sent as X-Auth-Request-Redirect, in place of the request's target.
                    type: string
                  responseHeaders:
                    description: >-
                      Copied from the service's response to the request. The client's own are always
                      removed.
                    items:
                      type: string
                    type: array
                  signIn:
                    description: Where a 401 redirects to. The request's URL is added as `rd`.
                    type: string
                  signInParameter:
                    description: Another name for `rd`.
                    type: string
                  url:
                    description: >-
                      Its path and query may have variables. Its host may be `$host`, which is routed
                      in-process.
                    type: string
                  variables:
                    description: Variables to set from the service's response, such as `$upstream_http_x_user`.
                    items:
                      properties:
                        name:
                          description: Without the `$`.
                          type: string
                        value:
                          description: Text with variables.
                          type: string
                      required:
                      - name
                      - value
                      type: object
                    type: array
                required:
                - url
                type: object
              fallbackBackend:
                description: A Service that serves in place of a backend without endpoints.
                properties:
                  name:
                    description: The Service's name.
                    type: string
                  namespace:
                    description: Another namespace needs a ReferenceGrant.
                    type: string
                  port:
                    description: The Service's `port`.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                required:
                - name
                - port
                type: object
              firewall:
                description: ModSecurity. It needs the build with the firewall.
                properties:
                  coreRuleSet:
                    description: Add the Core Rule Set.
                    type: boolean
                  enforce:
                    description: >-
                      With `false`, `rules` decide whether anything is refused. By default they only
                      report.
                    type: boolean
                  rules:
                    description: >-
                      Rules and settings, in place of the usual settings. They need
                      `--allow-snippets`.
                    type: string
                  transactionId:
                    description: Names the request in the firewall's log lines.
                    type: string
                type: object
              hash:
                description: Requests with the same key go to the same endpoint.
                properties:
                  key:
                    description: Text with variables, such as `$cookie_user`.
                    type: string
                  subsetSize:
                    description: A key goes to a group of this many endpoints.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                required:
                - key
                type: object
              jwt:
                description: Asks for a signed bearer token.
                properties:
                  audiences:
                    description: The token's `aud` must have one of these.
                    items:
                      type: string
                    minItems: 1
                    type: array
                  claimHeaders:
                    description: >-
                      Claims to send to the backend. The client's own headers of these names are
                      removed.
                    items:
                      properties:
                        claim:
                          description: Its name. Dots lead into objects.
                          type: string
                        header:
                          description: The header that gets it. A list is joined by commas.
                          type: string
                      required:
                      - claim
                      - header
                      type: object
                    type: array
                  issuer:
                    description: The token's `iss` must be this.
                    type: string
                  jwks:
                    description: Where the public keys are. Give exactly one field.
                    properties:
                      configMapRef:
                        description: A ConfigMap with the key set under `jwks.json`.
                        properties:
                          name:
                            description: Its name.
                            type: string
                          namespace:
                            description: Another namespace needs a ReferenceGrant.
                            type: string
                        required:
                        - name
                        type: object
                      url:
                        description: The key set's URL. With `https`, the system's authorities verify the server.
                        type: string
                    type: object
                required:
                - issuer
                - audiences
                - jwks
                type: object
              maxBodySize:
                description: >-
                  A larger body gets 413. Digits with an optional `k`, `m` or `g`, as a string. 0
                  is no limit.
                pattern: ^[0-9]+[kKmMgG]?$
                type: string
              rateLimits:
                description: Limits that are counted after sign-in. The excess gets 429 with Retry-After.
                items:
                  properties:
                    claim:
                      description: The same for a claim of the token. It needs `jwt`.
                      type: string
                    header:
                      description: >-
                        Count for each value of this header, not for each client address. Requests
                        without it share one count.
                      type: string
                    period:
                      description: Such as `1s`, `1m` or `24h`.
                      type: string
                    requests:
                      description: How many in each period. They may all come at once.
                      format: int32
                      minimum: 1
                      type: integer
                    shared:
                      description: Count across all replicas. It needs `--rate-limit-store`.
                      type: boolean
                  required:
                  - requests
                  - period
                  type: object
                type: array
              replaceText:
                description: Replaces text in the response's body.
                properties:
                  keepLastModified:
                    description: Keep Last-Modified.
                    type: boolean
                  once:
                    description: Replace only the first match of each.
                    type: boolean
                  replacements:
                    description: Text is found without regard to case.
                    items:
                      properties:
                        from:
                          description: Text with variables.
                          type: string
                        to:
                          description: Text with variables.
                          type: string
                      required:
                      - from
                      - to
                      type: object
                    minItems: 1
                    type: array
                  types:
                    description: Media types, or `*`. By default `text/html`.
                    items:
                      type: string
                    type: array
                required:
                - replacements
                type: object
              requestHeaders:
                description: >-
                  Edits of the request's headers. Their variables read the headers that the
                  client sent.
                items:
                  properties:
                    append:
                      description: Add a value, and keep the others.
                      type: boolean
                    name:
                      description: The header's name.
                      type: string
                    value:
                      description: Text with variables. If it comes out empty, the header is removed.
                      type: string
                    when:
                      description: Conditions like those of `rules`. All must hold.
                      items:
                        properties:
                          equals:
                            description: It is this text, which may have variables.
                            type: string
                          matches:
                            description: It matches this regex. In a rule, the groups become `$1` to `$9`.
                            type: string
                          negate:
                            description: The opposite must hold.
                            type: boolean
                          oneOf:
                            description: It is one of these.
                            items:
                              type: string
                            type: array
                          value:
                            description: Text with variables. Without a test, it must be neither empty nor `0`.
                            type: string
                        required:
                        - value
                        type: object
                      type: array
                  required:
                  - name
                  - value
                  type: object
                type: array
              responseHeaders:
                description: Edits of the response's headers.
                items:
                  properties:
                    append:
                      description: Add a value, and keep the others.
                      type: boolean
                    name:
                      description: The header's name.
                      type: string
                    value:
                      description: Text with variables. If it comes out empty, the header is removed.
                      type: string
                    when:
                      description: Conditions like those of `rules`. All must hold.
                      items:
                        properties:
                          equals:
                            description: It is this text, which may have variables.
                            type: string
                          matches:
                            description: It matches this regex. In a rule, the groups become `$1` to `$9`.
                            type: string
                          negate:
                            description: The opposite must hold.
                            type: boolean
                          oneOf:
                            description: It is one of these.
                            items:
                              type: string
                            type: array
                          value:
                            description: Text with variables. Without a test, it must be neither empty nor `0`.
                            type: string
                        required:
                        - value
                        type: object
                      type: array
                  required:
                  - name
                  - value
                  type: object
                type: array
              rewrite:
                description: Replaces the path by a regex, after `rules`.
                properties:
                  decode:
                    description: Decode the groups, as nginx does. By default `%2F` stays `%2F`.
                    type: boolean
                  dropQuery:
                    description: Leave the request's own query out.
                    type: boolean
                  path:
                    description: The whole new path, with `$1` to `$9` for the groups.
                    type: string
                  pattern:
                    description: A regex, searched for in the decoded path. Without a match, nothing changes.
                    type: string
                  query:
                    description: Comes before the request's own query.
                    type: string
                  redirectStatus:
                    description: Redirect the client there with this status, and do not forward.
                    format: int32
                    maximum: 399
                    minimum: 300
                    type: integer
                required:
                - pattern
                - path
                type: object
              rules:
                description: Steps that run in order for each request, before the access rules.
                items:
                  properties:
                    then:
                      description: The actions, each with exactly one field.
                      items:
                        properties:
                          addresses:
                            description: As `spec.addresses`, for these requests alone.
                            properties:
                              allow:
                                description: >-
                                  IP addresses and CIDR ranges. With this list, every other client is denied. An
                                  empty one denies all.
                                items:
                                  type: string
                                type: array
                              block:
                                description: "The same, and no password overrules it under `satisfy: Any`."
                                items:
                                  type: string
                                type: array
                              deny:
                                description: These are denied, even if they are also allowed.
                                items:
                                  type: string
                                type: array
                            type: object
                          redirect:
                            description: Answers it with a redirect.
                            properties:
                              location:
                                description: A URL or a path, with variables.
                                type: string
                              status:
                                description: 302 by default.
                                format: int32
                                maximum: 399
                                minimum: 300
                                type: integer
                              trimSlash:
                                description: Drop one final slash from the location.
                                type: boolean
                            required:
                            - location
                            type: object
                          respond:
                            description: Answers the request.
                            properties:
                              body:
                                description: Text with variables. By default, a line that says the status.
                                type: string
                              status:
                                description: 444 closes the connection.
                                format: int32
                                maximum: 599
                                minimum: 200
                                type: integer
                            required:
                            - status
                            type: object
                          rewrite:
                            description: As `spec.rewrite`.
                            properties:
                              decode:
                                description: Decode the groups, as nginx does. By default `%2F` stays `%2F`.
                                type: boolean
                              dropQuery:
                                description: Leave the request's own query out.
                                type: boolean
                              path:
                                description: The whole new path, with `$1` to `$9` for the groups.
                                type: string
                              pattern:
                                description: A regex, searched for in the decoded path. Without a match, nothing changes.
                                type: string
                              query:
                                description: Comes before the request's own query.
                                type: string
                              redirectStatus:
                                description: Redirect the client there with this status, and do not forward.
                                format: int32
                                maximum: 399
                                minimum: 300
                                type: integer
                            required:
                            - pattern
                            - path
                            type: object
                          set:
                            description: Gives a variable a value.
                            properties:
                              name:
                                description: Without the `$`.
                                type: string
                              value:
                                description: Text with variables.
                                type: string
                            required:
                            - name
                            - value
                            type: object
                          stop:
                            description: With `true`, no later rule runs.
                            type: boolean
                        type: object
                      type: array
                    when:
                      description: Without it, the actions always run.
                      properties:
                        equals:
                          description: It is this text, which may have variables.
                          type: string
                        matches:
                          description: It matches this regex. In a rule, the groups become `$1` to `$9`.
                          type: string
                        negate:
                          description: The opposite must hold.
                          type: boolean
                        oneOf:
                          description: It is one of these.
                          items:
                            type: string
                          type: array
                        value:
                          description: Text with variables. Without a test, it must be neither empty nor `0`.
                          type: string
                      required:
                      - value
                      type: object
                  type: object
                type: array
              satisfy:
                description: >-
                  Whether a request must pass `All` (default) or `Any` of `addresses`,
                  `basicAuth`, `jwt` and `externalAuth`.
                enum:
                - All
                - Any
                type: string
              targetRefs:
                description: >-
                  Gateways or ListenerSets of this namespace. The policy holds for all their
                  routes, which cannot weaken it.
                items:
                  properties:
                    group:
                      description: "`gateway.networking.k8s.io`, which is the default."
                      type: string
                    kind:
                      description: "`Gateway` or `ListenerSet`."
                      enum:
                      - Gateway
                      - ListenerSet
                      type: string
                    name:
                      description: Its name.
                      type: string
                    sectionName:
                      description: One listener. By default, all.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "postern"
      app.kubernetes.io/instance: "postern"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
---
# postern fills it, and puts the certificate and a secret path in the configuration below.
apiVersion: v1
kind: Secret
metadata:
  labels:
    app.kubernetes.io/instance: postern
    app.kubernetes.io/name: postern
    app.kubernetes.io/version: 0.1.0
  name: postern-webhook
  namespace: postern
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "postern:postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status]
    verbs: [patch]
  # A class's status says whether their version is supported.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - gatewayclasses.gateway.networking.k8s.io
      - gateways.gateway.networking.k8s.io
      - listenersets.gateway.networking.k8s.io
      - httproutes.gateway.networking.k8s.io
      - grpcroutes.gateway.networking.k8s.io
      - tlsroutes.gateway.networking.k8s.io
      - tcproutes.gateway.networking.k8s.io
      - udproutes.gateway.networking.k8s.io
      - referencegrants.gateway.networking.k8s.io
      - backendtlspolicies.gateway.networking.k8s.io
    verbs: [get]
  # To put its certificate there.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: ["postern.postern"]
    verbs: [get, patch]
  # Listeners and selectors go by a namespace's labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # For the zone that a replica runs in, and for the addresses in status.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # Their addresses, so that a Service cannot lead to a node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Their addresses, so that a Service cannot lead to another namespace.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Only their metadata is listed and watched, but RBAC cannot say that.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, referencegrants, backendtlspolicies]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways/status, listenersets/status, httproutes/status, grpcroutes/status, tlsroutes/status, tcproutes/status, udproutes/status, backendtlspolicies/status]
    verbs: [patch]
  - apiGroups: [postern.dev]
    resources: [routepolicies]
    verbs: [get, list, watch]
  - apiGroups: [postern.dev]
    resources: [routepolicies/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "postern:postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "postern:postern"
subjects:
  - kind: ServiceAccount
    name: "postern"
    namespace: "postern"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["postern"]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["postern-webhook"]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, patch, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "postern"
subjects:
  - kind: ServiceAccount
    name: "postern"
    namespace: "postern"
---
apiVersion: v1
kind: Service
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/instance: postern
    app.kubernetes.io/name: postern
    app.kubernetes.io/version: 0.1.0
spec:
  externalTrafficPolicy: Local
  ports:
  - name: http
    port: 80
    protocol: TCP
    targetPort: http
  - name: https
    port: 443
    protocol: TCP
    targetPort: https
  selector:
    app.kubernetes.io/instance: postern
    app.kubernetes.io/name: postern
  type: LoadBalancer
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/instance: postern
    app.kubernetes.io/name: postern
    app.kubernetes.io/version: 0.1.0
  name: postern-webhook
  namespace: postern
spec:
  selector:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "postern"
  namespace: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: "postern"
      app.kubernetes.io/instance: "postern"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: postern
        app.kubernetes.io/name: postern
    spec:
      serviceAccountName: "postern"
      # A Service's variables could be taken for flags: both may start with POSTERN_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 275
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "postern"
              app.kubernetes.io/instance: "postern"
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "postern"
              app.kubernetes.io/instance: "postern"
      containers:
        - name: postern
          image: "postern:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --access-log=json
            - --controller-class=postern.dev/ingress-controller
            - --drain-delay=30s
            - --drain-timeout=240s
            - --election-id=postern
            - --gateway-controller=postern.dev/gateway-controller
            - --gateway-services=postern/postern
            - --ingress-class=postern
            - --log-level=info
            - --max-spool-size=1024m
            - --public-http-port=80
            - --public-https-port=443
            - --publish-service=postern/postern
            - --webhook=postern.postern
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POSTERN_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POSTERN_POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: http
              containerPort: 8080
            - name: https
              containerPort: 8443
            - name: admin
              containerPort: 10254
            - name: webhook
              containerPort: 10250
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        # For request bodies that must be buffered.
        - name: tmp
          emptyDir:
            # Passing the limit evicts the Pod, so postern's own must be reached first.
            sizeLimit: 1088Mi
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: "postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
spec:
  controller: "postern.dev/ingress-controller"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: "postern.postern"
  labels:
    app.kubernetes.io/name: "postern"
    app.kubernetes.io/instance: "postern"
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: routes.postern.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service:
        name: "postern-webhook"
        namespace: "postern"
    rules:
      - apiGroups: ["networking.k8s.io"]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: ["ingresses"]
        scope: Namespaced
      - apiGroups: ["gateway.networking.k8s.io"]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: ["gateways","listenersets","httproutes","grpcroutes","tlsroutes","tcproutes","udproutes","backendtlspolicies"]
        scope: Namespaced
      - apiGroups: ["postern.dev"]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: ["routepolicies"]
        scope: Namespaced
