# The app of docs/tutorial.md: two small web servers that read one ConfigMap. Nothing in it is particular to restamp.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  GREETING: hello
  PORT: "8080"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 2
  selector: {matchLabels: {app: api}}
  template:
    metadata:
      labels: {app: api}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: app
          image: busybox:1.37
          command: [sh, -c, 'echo "$GREETING from port $PORT" >/tmp/index.html && exec httpd -f -p "$PORT" -h /tmp']
          envFrom: [{configMapRef: {name: settings}}]
          readinessProbe:
            exec: {command: [sh, -c, 'wget -q --spider "127.0.0.1:$PORT"']}
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: app
          image: busybox:1.37
          command: [sh, -c, 'echo "$GREETING from port $PORT" >/tmp/index.html && exec httpd -f -p "$PORT" -h /tmp']
          envFrom: [{configMapRef: {name: settings}}]
          readinessProbe:
            exec: {command: [sh, -c, 'wget -q --spider "127.0.0.1:$PORT"']}
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
