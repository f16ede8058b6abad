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
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 25%
  selector:
    matchLabels:
      app.kubernetes.io/name: sweeper
      app.kubernetes.io/instance: sweeper
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
        app.kubernetes.io/instance: sweeper
        app.kubernetes.io/name: sweeper
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 180
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 10001
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app.kubernetes.io/instance: sweeper
                app.kubernetes.io/name: sweeper
            topologyKey: kubernetes.io/hostname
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
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: worker
            app.kubernetes.io/instance: sweeper
            app.kubernetes.io/name: sweeper
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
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
        - name: SWEEPER_PERSISTENT_PATHS
          value: '!/tmp:/var/lib/sweeper'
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
            app.kubernetes.io/component: pass
            app.kubernetes.io/instance: sweeper
            app.kubernetes.io/name: sweeper
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 180
          securityContext:
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 10001
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile:
              type: RuntimeDefault
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
              - labelSelector:
                  matchLabels:
                    app.kubernetes.io/instance: sweeper
                    app.kubernetes.io/name: sweeper
                topologyKey: kubernetes.io/hostname
          volumes:
          - name: config
            configMap:
              name: sweeper
          - name: tmp
            emptyDir: {}
          - name: state
            persistentVolumeClaim:
              claimName: sweeper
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
            - name: SWEEPER_PERSISTENT_PATHS
              value: '!/tmp:/var/lib/sweeper'
            volumeMounts:
            - name: config
              mountPath: /etc/sweeper
              readOnly: true
            - name: tmp
              mountPath: /tmp
            - name: state
              mountPath: /var/lib/sweeper
