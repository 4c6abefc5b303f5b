# Two web servers, on different nodes where they can be, that answer with their node's name.
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  clusterIP: 10.96.0.80
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {app: web}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: main
          image: busybox:1
          command: [sh, -c, "trap exit TERM; echo $NODE | tee /tmp/index.html; httpd -f -p 8080 -h /tmp & wait"]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          readinessProbe:
            httpGet: {port: 8080}
