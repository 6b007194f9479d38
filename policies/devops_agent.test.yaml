version: 1
cases:
  - name: a viewer reads logs
    roles: [viewer]
    tool: read_logs
    args: {service: api, env: prod}
    expect: allow
  - name: a caller with no role gets nothing
    tool: read_logs
    args: {service: api, env: dev}
    expect: deny
  - name: a viewer restarts nothing
    roles: [viewer]
    tool: restart_service
    args: {service: api, env: dev}
    expect: deny

  - name: an operator restarts staging
    roles: [operator]
    tool: restart_service
    args: {service: api, env: staging}
    expect: allow
  - name: an operator does not restart production
    roles: [operator]
    tool: restart_service
    args: {service: api, env: prod}
    expect: deny
  - name: an operator scales to ten
    roles: [operator]
    tool: scale_deployment
    args: {service: api, env: dev, replicas: 10}
    expect: allow
  - name: eleven replicas need approval
    roles: [operator]
    tool: scale_deployment
    args: {service: api, env: dev, replicas: 11}
    expect: approval_required
  - name: nobody can approve an operator's fifty-one
    roles: [operator]
    tool: scale_deployment
    args: {service: api, env: dev, replicas: 51}
    expect: deny

  - name: an admin restarts production
    roles: [admin]
    tool: restart_service
    args: {service: api, env: prod}
    expect: allow
  - name: an admin scales production
    roles: [admin]
    tool: scale_deployment
    args: {service: api, env: prod, replicas: 200}
    expect: allow
  - name: even an admin keeps two replicas in production
    roles: [admin]
    tool: scale_deployment
    args: {service: api, env: prod, replicas: 1}
    expect: deny
    reason: at least two replicas
