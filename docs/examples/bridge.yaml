classes:
  # Forwards over HTTPS, and redirects plain HTTP for the Ingresses that ask.
  public:
    tlsPolicy: External
    parentRefs:
      - name: edge
        namespace: infra
        sectionName: https
    httpRedirectParentRefs:
      - name: edge
        namespace: infra
        sectionName: http
  # Every listener of a Gateway that has no certificates.
  internal:
    parentRefs:
      - name: office
        namespace: infra
