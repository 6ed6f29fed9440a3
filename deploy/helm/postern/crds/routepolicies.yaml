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
