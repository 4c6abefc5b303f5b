apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  containers:
    - name: web
      image: demo.local/busybox:1
      imagePullPolicy: Never
      command:
        - sh
        - -c
        - |
          echo "Hello from $(hostname)" >/tmp/index.html
          echo "Serving on port 8080"
          exec httpd -f -vv -p 0.0.0.0:8080 -h /tmp
      resources:
        limits: {cpu: 100m, memory: 32Mi}
      readinessProbe:
        tcpSocket: {port: 8080}
        periodSeconds: 1
