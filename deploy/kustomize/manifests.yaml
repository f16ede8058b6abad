# Generated from the chart by `make generate`. Change it in an overlay.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sweeper
  labels:
    app.kubernetes.io/instance: sweeper
    app.kubernetes.io/name: sweeper
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Service
metadata:
  name: sweeper
  labels:
    app.kubernetes.io/instance: sweeper
    app.kubernetes.io/name: sweeper
spec:
  selector:
    app.kubernetes.io/name: sweeper
    app.kubernetes.io/instance: sweeper
    app.kubernetes.io/component: worker
  ports:
  - name: http
    port: 9464
    targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sweeper
  labels:
    app.kubernetes.io/instance: sweeper
    app.kubernetes.io/name: sweeper
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: sweeper
      app.kubernetes.io/instance: sweeper
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sweeper
        app.kubernetes.io/instance: sweeper
        app.kubernetes.io/component: worker
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 180
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      volumes:
      - name: config
        configMap:
          name: sweeper
      - name: tmp
        emptyDir: {}
      - name: state
        persistentVolumeClaim:
          claimName: sweeper
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: sweeper
            app.kubernetes.io/instance: sweeper
            app.kubernetes.io/component: worker
      containers:
      - name: worker
        args:
        - worker
        - --listen
        - 0.0.0.0:9464
        ports:
        - name: http
          containerPort: 9464
        startupProbe:
          httpGet:
            path: /healthz
            port: http
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          timeoutSeconds: 5
        image: sweeper:0.1.0
        imagePullPolicy: IfNotPresent
        securityContext:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 100m
            memory: 256Mi
        env:
        - name: SWEEPER_CONFIG
          value: /etc/sweeper/sweeper.toml
        volumeMounts:
        - name: config
          mountPath: /etc/sweeper
          readOnly: true
        - name: tmp
          mountPath: /tmp
        - name: state
          mountPath: /var/lib/sweeper
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: sweeper-pass
  labels:
    app.kubernetes.io/instance: sweeper
    app.kubernetes.io/name: sweeper
spec:
  suspend: true
  schedule: 0 0 31 2 *
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        metadata:
          labels:
            app.kubernetes.io/name: sweeper
            app.kubernetes.io/instance: sweeper
            app.kubernetes.io/component: pass
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 180
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile:
              type: RuntimeDefault
          volumes:
          - name: config
            configMap:
              name: sweeper
          - name: tmp
            emptyDir: {}
          - name: state
            persistentVolumeClaim:
              claimName: sweeper
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
              - topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: sweeper
                    app.kubernetes.io/instance: sweeper
                    app.kubernetes.io/component: worker
          containers:
          - name: pass
            args:
            - run
            - --all
            - --wait
            image: sweeper:0.1.0
            imagePullPolicy: IfNotPresent
            securityContext:
              readOnlyRootFilesystem: true
              allowPrivilegeEscalation: false
              capabilities:
                drop:
                - ALL
            terminationMessagePolicy: FallbackToLogsOnError
            resources:
              limits:
                memory: 1Gi
              requests:
                cpu: 100m
                memory: 256Mi
            env:
            - name: SWEEPER_CONFIG
              value: /etc/sweeper/sweeper.toml
            volumeMounts:
            - name: config
              mountPath: /etc/sweeper
              readOnly: true
            - name: tmp
              mountPath: /tmp
            - name: state
              mountPath: /var/lib/sweeper
