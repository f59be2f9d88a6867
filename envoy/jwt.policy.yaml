tenant: { claim: tenant }

limits:
  rpm: { requests: 600/min, burst: 100 }
  per-user: { requests: 60/min, burst: 10, per: { claim: sub } }
plan: { claim: plan }
plans:
  pro: { rpm: { requests: 6000/min }, per-user: unlimited }

routes:
  - name: ask
    match: { path: /v1/ask }
    question: /question
    limits: [rpm, per-user]
    answer:
      documents: /sources/*/id
    cache:
      ttl: 5m
      # Users share answers only with those in exactly the same groups.
      share: [{ claim: groups }]
