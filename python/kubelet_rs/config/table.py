"""The table of settings: every flag, and every field of KubeletConfiguration v1beta1.

Each class is one section of --help and of docs/configuration.md, headed by its docstring. Durations are seconds.
"""
# fmt: off
# ruff: noqa: RUF009, E501

from dataclasses import dataclass

from kubelet_rs.config import kinds
from kubelet_rs.config.kinds import PATH
from kubelet_rs.config.rows import ignored, refused, row
from kubelet_rs.generated.core import Taint
from kubelet_rs.model.api import Json

DEFAULT_EVICTION_HARD = {
    "memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%",
    "imagefs.available": "15%", "imagefs.inodesFree": "5%",
}
_CADVISOR = "There is no cAdvisor inside; stats are read from cgroups on demand."
_BUFFER = "Log lines are written at once."
_OLD_MARKS = "No rule uses these marks any more."


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Process:
    """Files and the process"""

    config: str = row("--config", "", "A KubeletConfiguration file, in YAML or JSON. Flags override it.", kind=PATH)
    config_dir: str = row("--config-dir", "", "A directory of *.conf drop-ins, merged over --config in order of name.", kind=PATH)
    root_dir: str = row("--root-dir", "/var/lib/kubelet", "Where volumes, checkpoints and plugin sockets are kept.", kind=PATH)
    kubernetes_release: str = row("--kubernetes-release", "", "The release to stand in for, such as 1.36, in place of the one that the Node last reported.", own=True)
    feature_gates: dict[str, bool] = row("featureGates --feature-gates", {}, "Features to turn on or off. The flag adds to the file's.", kind=kinds.GATES)
    lock_file: str = row("--lock-file", "", "Wait for a lock on this file before starting, and hold it.", kind=PATH)
    exit_on_lock_contention: bool = row("--exit-on-lock-contention", False, "Exit when another process opens the lock file.")
    max_open_files: int = row("maxOpenFiles --max-open-files", 1_000_000, "The limit on open files to ask for.", least=0)
    oom_score_adj: int = row("oomScoreAdj --oom-score-adj", -999, "The agent's own OOM score adjustment.", zero=True, least=-1000, most=1000)
    protect_kernel_defaults: bool = row("protectKernelDefaults --protect-kernel-defaults", False, "Refuse to start, instead of changing them, if kernel tunables differ from what a node needs.")
    fail_swap_on: bool = row("failSwapOn --fail-swap-on", True, "Refuse to start if swap is on.")
    fail_cgroup_v1: bool = row("failCgroupV1 --fail-cgroupv1", False, "Refuse to start on cgroup v1. On by default from v1.35.")
    history_max_size: str = row("--history-max-size", "64Mi", "The most that the flight recorder keeps on disk. 0 turns it off.", kind=kinds.QUANTITY, zero=True, own=True)
    history_max_age: float = row("--history-max-age", 7 * 86400.0, "How long the flight recorder keeps what happened.", least=1, own=True)
    run_once: bool = refused("runOnce --runonce", False, "Run-once mode is gone from Kubernetes; use standalone mode.")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Cluster:
    """The API server"""

    kubeconfig: str = row("--kubeconfig", "", "How to reach the API server. Without it the node is standalone.", kind=PATH)
    bootstrap_kubeconfig: str = row("--bootstrap-kubeconfig", "", "Credentials with which to ask for a client certificate while --kubeconfig has none.", kind=PATH)
    cert_dir: str = row("--cert-dir", "/var/lib/kubelet/pki", "Where issued and self-signed certificates are kept.", kind=PATH)
    rotate_certificates: bool = row("rotateCertificates --rotate-certificates", False, "Renew the client certificate before it expires.")
    kube_api_qps: int = row("kubeAPIQPS --kube-api-qps", 50, "Requests a second, apart from events and heartbeats. 0 is 5.", zero=True, least=0)
    kube_api_burst: int = row("kubeAPIBurst --kube-api-burst", 100, "Requests that may go at once above that rate.", least=0)
    event_record_qps: int = row("eventRecordQPS --event-qps", 50, "Events a second. 0 is no limit.", zero=True, least=0)
    event_burst: int = row("eventBurst --event-burst", 100, "Events that may go at once above that rate.", least=0)
    content_type: str = ignored("contentType --kube-api-content-type", "application/vnd.kubernetes.protobuf", "Requests are always JSON.")
    config_map_and_secret_change_detection_strategy: str = row("configMapAndSecretChangeDetectionStrategy", "Watch", "ConfigMaps and Secrets are always watched.", support="ignored", choices="Watch Cache Get")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class NodeObject:
    """The Node"""

    hostname_override: str = row("--hostname-override", "", "The node's name, in place of the host name.")
    node_ip: str = row("--node-ip", "", "The node's address, or one of each family with a comma between. 0.0.0.0 or :: only picks the family.")
    node_labels: dict[str, str] = row("--node-labels", {}, "Labels for a Node that is being registered. A key by itself has the empty value.", kind=kinds.LABELS)
    register_node: bool = row("registerNode --register-node", True, "Create the Node if there is none.")
    register_with_taints: tuple[Taint, ...] = row("registerWithTaints --register-with-taints", (), "Taints for a Node that is being registered.", kind=kinds.TAINTS)
    provider_id: str = row("providerID --provider-id", "", "The machine's ID at its cloud provider.")
    cloud_provider: str = row("--cloud-provider", "", "With external, a cloud controller initializes the Node and owns its addresses.", choices="external")
    node_status_update_frequency: float = row("nodeStatusUpdateFrequency --node-status-update-frequency", 10.0, "How often to look for changes in the node's status. Above 10s, a heartbeat may take this long, up to the lease's length.", least=0.001)
    node_status_report_frequency: float = row("nodeStatusReportFrequency", 300.0, "How often to send a status that has not changed. Follows nodeStatusUpdateFrequency if only that is in the file.", least=0.001)
    node_lease_duration_seconds: int = row("nodeLeaseDurationSeconds", 40, "The lease's length. It is renewed after a quarter of that.", least=1)
    node_status_max_images: int = row("nodeStatusMaxImages --node-status-max-images", 50, "Images to list in the status, largest first. -1 is all.", zero=True, least=-1)
    max_pods: int = row("maxPods --max-pods", 110, "The most pods that the node runs.", least=0, most=2**31 - 1)
    pods_per_core: int = row("podsPerCore --pods-per-core", 0, "A further limit on pods, for each CPU. 0 is none.", least=0)
    machine_id_file: str = row("--machine-id-file", "/etc/machine-id,/var/lib/dbus/machine-id", "Files to try for the machine ID.")
    boot_id_file: str = row("--boot-id-file", "/proc/sys/kernel/random/boot_id", "Files to try for the boot ID.")
    shutdown_grace_period: float = row("shutdownGracePeriod", 0.0, "How long a shutdown of the machine waits for pods. 0 is not at all.", least=0)
    shutdown_grace_period_critical_pods: float = row("shutdownGracePeriodCriticalPods", 0.0, "The last part of that time, kept for critical pods.", least=0)
    shutdown_grace_period_by_pod_priority: tuple[Json, ...] = row("shutdownGracePeriodByPodPriority", (), "In place of those two, a period for each band of priorities.", kind=kinds.PRIORITY_PERIODS)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Pods:
    """Pods"""

    static_pod_path: str = row("staticPodPath --pod-manifest-path", "", "A manifest, or a directory of manifests, to run as static pods.", kind=PATH)
    static_pod_url: str = row("staticPodURL --manifest-url", "", "A URL that serves static pods. A login in it is sent as basic authentication. HTTP_PROXY, HTTPS_PROXY and NO_PROXY apply as for the API server.", secret=True)
    static_pod_url_header: dict[str, tuple[str, ...]] = row("staticPodURLHeader --manifest-url-header", {}, "Headers to send to that URL.", kind=kinds.HEADERS, secret=True)
    file_check_frequency: float = row("fileCheckFrequency --file-check-frequency", 20.0, "How often manifests are read again, besides when they change.", least=0.001)
    http_check_frequency: float = row("httpCheckFrequency --http-check-frequency", 20.0, "How often the URL is read again.", least=0.001)
    sync_frequency: float = row("syncFrequency --sync-frequency", 60.0, "How often a pod is checked when nothing has happened to it.", least=0.001)
    crash_loop_back_off_max_container_restart_period: float = row("crashLoopBackOff.maxContainerRestartPeriod", 300.0, "The longest wait before a restart.", zero=True, least=1, most=300)
    seccomp_default: bool = row("seccompDefault --seccomp-default", False, "Give the runtime's seccomp profile to pods that name none. The flag cannot turn off what a file turns on.")
    allowed_unsafe_sysctls: tuple[str, ...] = row("allowedUnsafeSysctls --allowed-unsafe-sysctls", (), "Further sysctls that pods may set. A name may end in *.")
    pod_sysctls: dict[str, str] = row("--pod-sysctls", {}, "Sysctls for every pod that does not set them itself. A flag of GKE's kubelet.")
    default_pod_sysctls: dict[str, str] = row("defaultPodSysctls", {}, "The same, with the gate DefaultPodSysctls. One of a namespace that a pod shares with the node is left out.")
    pod_start_concurrency: int = row("--pod-start-concurrency", 0, "How many sandboxes, and how many containers, start at once; one more may if it is of another namespace. 0 is two for each CPU and two more, up to 64.", own=True, least=0, most=4096)
    pod_io_default_limits: str = row("--pod-io-default-limits", "", "Limits on each pod's disk I/O that its annotation does not set, such as write-bytes=50Mi,read-ops=2000.", own=True)
    pod_io_max_limits: str = row("--pod-io-max-limits", "", "The most disk I/O that any pod may have, whatever its annotation says.", own=True)
    user_namespaces_ids_per_pod: int = row("userNamespaces.idsPerPod", 65536, "User and group IDs for each pod with hostUsers: false. A multiple of 65536.", zero=True, least=65536, most=2**32 - 1)
    enable_controller_attach_detach: bool = ignored("enableControllerAttachDetach --enable-controller-attach-detach", True, "Volumes are always attached by the controller manager.")
    volume_plugin_dir: str = row("volumePluginDir --volume-plugin-dir", "/usr/libexec/kubernetes/kubelet-plugins/volume/exec/", "Where FlexVolume drivers are.")
    experimental_mounter_path: str = ignored("--experimental-mounter-path", "", "Network file systems are mounted by the machine's own mount command.")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Network:
    """Networking"""

    cluster_dns: tuple[str, ...] = row("clusterDNS --cluster-dns", (), "Name servers for pods that use the cluster's DNS.")
    cluster_domain: str = row("clusterDomain --cluster-domain", "", "The cluster's DNS domain.")
    resolv_conf: str = row("resolvConf --resolv-conf", "/etc/resolv.conf", "The resolver file that pods inherit from. Empty is none.", kind=PATH, zero=True)
    pod_cidr: str = row("podCIDR --pod-cidr", "", "The range of pod addresses, until the Node gives one.")
    make_ip_tables_util_chains: bool = row("makeIPTablesUtilChains --make-iptables-util-chains", True, "Keep the chains KUBE-IPTABLES-HINT and KUBE-FIREWALL in place.")
    hairpin_mode: str = row("hairpinMode --hairpin-mode", "promiscuous-bridge", "Hairpin traffic is up to the CNI plugin.", support="ignored", choices="promiscuous-bridge hairpin-veth none")
    iptables_masquerade_bit: int = ignored("iptablesMasqueradeBit", 14, _OLD_MARKS, zero=True)
    iptables_drop_bit: int = ignored("iptablesDropBit", 15, _OLD_MARKS, zero=True)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Runtime:
    """The runtime, images and container logs"""

    container_runtime_endpoint: str = row("containerRuntimeEndpoint --container-runtime-endpoint", "unix:///run/containerd/containerd.sock", "The runtime's CRI socket.")
    image_service_endpoint: str = row("imageServiceEndpoint --image-service-endpoint", "", "The socket of the image service, if it has its own.")
    runtime_request_timeout: float = row("runtimeRequestTimeout --runtime-request-timeout", 120.0, "The deadline of runtime calls other than pulls and streams.", least=0.001)
    serialize_image_pulls: bool = row("serializeImagePulls --serialize-image-pulls", True, "Pull one image at a time. Off by default if maxParallelImagePulls is above 1.")
    max_parallel_image_pulls: int | None = row("maxParallelImagePulls", None, "The most pulls at a time.", kind=kinds.INT, least=1)
    registry_pull_qps: int = row("registryPullQPS --registry-qps", 5, "Pulls to start each second. 0 is no limit.", zero=True, least=0)
    registry_burst: int = row("registryBurst --registry-burst", 10, "Pulls that may start at once above that rate.", least=0)
    image_credential_provider_config: str = row("--image-credential-provider-config", "", "A CredentialProviderConfig file, or a directory of them.", kind=PATH)
    image_credential_provider_bin_dir: str = row("--image-credential-provider-bin-dir", "", "The directory that holds those providers' programs.", kind=PATH)
    image_pull_credentials_verification_policy: str = row("imagePullCredentialsVerificationPolicy", "NeverVerifyPreloadedImages", "Which images on the node a pod may run without credentials for them.", choices="NeverVerify NeverVerifyPreloadedImages NeverVerifyAllowlistedImages AlwaysVerify")
    preloaded_images_verification_allowlist: tuple[str, ...] = row("preloadedImagesVerificationAllowlist", (), "The images that NeverVerifyAllowlistedImages exempts: names without a tag, or prefixes that end in /*.")
    image_gc_high_threshold_percent: int = row("imageGCHighThresholdPercent --image-gc-high-threshold", 85, "Disk use at which unused images are removed. 100 is never.", zero=True, least=0, most=100)
    image_gc_low_threshold_percent: int = row("imageGCLowThresholdPercent --image-gc-low-threshold", 80, "Disk use at which that removal stops.", zero=True, least=0, most=100)
    image_minimum_gc_age: float = row("imageMinimumGCAge --minimum-image-ttl-duration", 120.0, "A younger image is never removed.", least=0)
    image_maximum_gc_age: float = row("imageMaximumGCAge", 0.0, "An image unused for this long is removed. 0 is never.", least=0)
    pod_infra_container_image: str = row("--pod-infra-container-image", "", "An image that is never removed.")
    minimum_container_ttl_duration: float = row("--minimum-container-ttl-duration", 0.0, "A younger dead container is never removed.")
    maximum_dead_containers_per_container: int = row("--maximum-dead-containers-per-container", 1, "Dead containers to keep for each container of a pod.")
    maximum_dead_containers: int = row("--maximum-dead-containers", -1, "Dead containers to keep on the node. Below 0 is no limit.")
    pod_logs_dir: str = row("podLogsDir", "/var/log/pods", "Where containers' logs are written.", kind=PATH)
    container_log_max_size: str = row("containerLogMaxSize --container-log-max-size", "10Mi", "The size at which a log is rotated.", kind=kinds.QUANTITY)
    container_log_max_files: int = row("containerLogMaxFiles --container-log-max-files", 5, "Log files to keep for each container.", zero=True, least=2)
    container_log_max_workers: int = row("containerLogMaxWorkers", 1, "Logs to rotate at a time.", zero=True, least=1)
    container_log_monitor_interval: float = row("containerLogMonitorInterval", 10.0, "The longest time between looks at a log's size.", zero=True, least=3)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Resources:
    """cgroups and resources"""

    cgroup_driver: str = row("cgroupDriver --cgroup-driver", "cgroupfs", "The driver to use if the runtime does not name one.", choices="cgroupfs systemd")
    cgroup_root: str = row("cgroupRoot --cgroup-root", "", "The cgroup under which pods' cgroups are made.")
    cgroups_per_qos: bool = row("cgroupsPerQOS --cgroups-per-qos", True, "Make a cgroup for each QoS class and each pod.")
    kubelet_cgroups: str = row("kubeletCgroups --kubelet-cgroups", "", "The cgroup in which the agent runs.")
    runtime_cgroups: str = row("--runtime-cgroups", "", "The runtime's cgroup, for stats.")
    system_cgroups: str = row("systemCgroups --system-cgroups", "", "The cgroup for processes that are in no other.")
    kube_reserved: dict[str, str] = row("kubeReserved --kube-reserved", {}, "cpu, memory, ephemeral-storage and pid kept back for Kubernetes' daemons.")
    system_reserved: dict[str, str] = row("systemReserved --system-reserved", {}, "The same, kept back for the rest of the system.")
    kube_reserved_cgroup: str = row("kubeReservedCgroup --kube-reserved-cgroup", "", "The cgroup on which kubeReserved is enforced.")
    system_reserved_cgroup: str = row("systemReservedCgroup --system-reserved-cgroup", "", "The cgroup on which systemReserved is enforced.")
    enforce_node_allocatable: tuple[str, ...] = row("enforceNodeAllocatable --enforce-node-allocatable", ("pods",), "Which shares of the node are enforced as cgroup limits.", choices="none pods kube-reserved system-reserved kube-reserved-compressible system-reserved-compressible")
    reserved_system_cpus: str = row("reservedSystemCPUs --reserved-cpus", "", "CPUs kept back from pods, such as 0-3,8. Replaces the reserved amounts of cpu.")
    pod_pids_limit: int = row("podPidsLimit --pod-max-pids", -1, "The most processes in a pod. -1 is no limit.", zero=True)
    cpu_cfs_quota: bool = row("cpuCFSQuota --cpu-cfs-quota", True, "Enforce CPU limits.")
    cpu_cfs_quota_period: float = row("cpuCFSQuotaPeriod --cpu-cfs-quota-period", 0.1, "The period of that enforcement.", zero=True, least=0.001, most=1)
    memory_swap_swap_behavior: str = row("memorySwap.swapBehavior", "", "Whether Burstable pods may use swap.", choices="NoSwap LimitedSwap")
    single_process_oom_kill: bool | None = row("singleProcessOOMKill", None, "On cgroup v2, let the OOM killer end one process instead of the whole container.", kind=kinds.BOOL)
    cpu_manager_policy: str = row("cpuManagerPolicy --cpu-manager-policy", "none", "With static, Guaranteed pods get whole CPUs to themselves.", choices="none static")
    cpu_manager_policy_options: dict[str, str] = row("cpuManagerPolicyOptions --cpu-manager-policy-options", {}, "Options of the static CPU policy.")
    cpu_manager_reconcile_period: float = row("cpuManagerReconcilePeriod --cpu-manager-reconcile-period", 10.0, "How often containers' CPU sets are checked.")
    memory_manager_policy: str = row("memoryManagerPolicy --memory-manager-policy", "None", "With Static, Guaranteed pods get memory on chosen NUMA nodes.", choices="None Static")
    reserved_memory: tuple[Json, ...] = row("reservedMemory --reserved-memory", (), "The reserved memory on each NUMA node.", kind=kinds.RESERVED_MEMORY)
    topology_manager_policy: str = row("topologyManagerPolicy --topology-manager-policy", "none", "How strictly CPUs, memory and devices must share NUMA nodes.", choices="none best-effort restricted single-numa-node")
    topology_manager_scope: str = row("topologyManagerScope --topology-manager-scope", "container", "What that policy aligns.", choices="container pod")
    topology_manager_policy_options: dict[str, str] = row("topologyManagerPolicyOptions --topology-manager-policy-options", {}, "Options of the topology policy.")
    qos_reserved: dict[str, str] = ignored("qosReserved --qos-reserved", {}, "It acts only with the gate QOSReserved, which is not implemented.")
    memory_throttling_factor: float | None = row("memoryThrottlingFactor", 0.9, "With the gate MemoryQoS, where memory.high lies between a container's request and its limit. From v1.37 there is no default, and then no throttling.", kind=kinds.NUMBER, zero=True, least=0.000001, most=1)
    memory_reservation_policy: str = row("memoryReservationPolicy", "None", "With the gate MemoryQoS, TieredReservation sets memory.min for Guaranteed pods and memory.low for Burstable ones.", choices="None TieredReservation")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Eviction:
    """Eviction"""

    eviction_hard: dict[str, str] = row("evictionHard --eviction-hard", DEFAULT_EVICTION_HARD, "Levels at which pods are evicted at once. Setting one drops the other defaults.", kind=kinds.THRESHOLDS, flag_default={})
    merge_default_eviction_settings: bool = row("mergeDefaultEvictionSettings", False, "Keep the default of each signal that the file's evictionHard leaves out.")
    eviction_soft: dict[str, str] = row("evictionSoft --eviction-soft", {}, "Levels at which pods are evicted after a grace period.", kind=kinds.THRESHOLDS)
    eviction_soft_grace_period: dict[str, str] = row("evictionSoftGracePeriod --eviction-soft-grace-period", {}, "That grace period, for each signal.")
    eviction_max_pod_grace_period: int = row("evictionMaxPodGracePeriod --eviction-max-pod-grace-period", 0, "The most seconds that a pod gets to stop in a soft eviction.")
    eviction_minimum_reclaim: dict[str, str] = row("evictionMinimumReclaim --eviction-minimum-reclaim", {}, "How far past a level eviction goes on, for each signal.")
    eviction_pressure_transition_period: float = row("evictionPressureTransitionPeriod --eviction-pressure-transition-period", 300.0, "How long a pressure condition outlasts its cause.")
    eviction_reclaim_page_cache: bool = row("--eviction-reclaim-page-cache", False, "Make the kernel drop pods' page cache before evicting for memory.", own=True)
    experimental_allocatable_ignore_eviction: bool = row("--experimental-allocatable-ignore-eviction", False, "Do not subtract the hard levels from allocatable.")
    local_storage_capacity_isolation: bool = row("localStorageCapacityIsolation --local-storage-capacity-isolation", True, "Offer ephemeral-storage as a resource, and enforce its limits.")
    volume_stats_agg_period: float = row("volumeStatsAggPeriod --volume-stats-agg-period", 60.0, "How often volumes' disk use is measured. Below 0 is never.")
    kernel_memcg_notification: bool = ignored("kernelMemcgNotification --kernel-memcg-notification", False, "Memory is always checked sooner as it runs short.")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Serving:
    """The kubelet API"""

    enable_server: bool = row("enableServer --enable-server", True, "Serve the API over HTTPS.")
    address: str = row("address --address", "0.0.0.0", "The address to serve on. 0.0.0.0 and :: are all.", kind=kinds.ADDRESS)
    port: int = row("port --port", 10250, "The HTTPS port.", least=1, most=65535)
    read_only_port: int = row("readOnlyPort --read-only-port", 0, "A port that serves pods and stats to anyone, without TLS. 0 is none.", flag_default=10255, least=0, most=65535)
    healthz_bind_address: str = row("healthzBindAddress --healthz-bind-address", "127.0.0.1", "The address or host name of the health port.", kind=kinds.ADDRESS)
    healthz_port: int = row("healthzPort --healthz-port", 10248, "The health port. 0 is none.", zero=True, least=0, most=65535)
    tls_cert_file: str = row("tlsCertFile --tls-cert-file", "", "The serving certificate and its chain. Without it, one is self-signed.", kind=PATH)
    tls_private_key_file: str = row("tlsPrivateKeyFile --tls-private-key-file", "", "That certificate's key.", kind=PATH)
    server_tls_bootstrap: bool = row("serverTLSBootstrap --rotate-server-certificates", False, "Ask the cluster for the serving certificate, and renew it.")
    tls_min_version: str = row("tlsMinVersion --tls-min-version", "", "The oldest TLS version to accept; 1.2 if empty.", choices="VersionTLS10 VersionTLS11 VersionTLS12 VersionTLS13")
    tls_cipher_suites: tuple[str, ...] = row("tlsCipherSuites --tls-cipher-suites", (), "Cipher suites for TLS 1.2 and older, by their IANA names.")
    tls_curve_preferences: tuple[int, ...] = row("tlsCurvePreferences", (), "The key exchanges to accept, by their TLS numbers, such as 29 for X25519.", kind=kinds.INTS)
    authentication_x509_client_ca_file: str = row("authentication.x509.clientCAFile --client-ca-file", "", "Authorities whose client certificates are accepted.", kind=PATH)
    authentication_webhook_enabled: bool = row("authentication.webhook.enabled --authentication-token-webhook", True, "Accept bearer tokens that the API server vouches for.", flag_default=False)
    authentication_webhook_cache_ttl: float = row("authentication.webhook.cacheTTL --authentication-token-webhook-cache-ttl", 120.0, "How long its answer about a token is kept.")
    authentication_anonymous_enabled: bool = row("authentication.anonymous.enabled --anonymous-auth", False, "Treat a caller without credentials as system:anonymous.", flag_default=True)
    authorization_mode: str = row("authorization.mode --authorization-mode", "Webhook", "With Webhook, the API server decides what a caller may do.", flag_default="AlwaysAllow", choices="Webhook AlwaysAllow")
    authorization_webhook_cache_authorized_ttl: float = row("authorization.webhook.cacheAuthorizedTTL --authorization-webhook-cache-authorized-ttl", 300.0, "How long a yes is kept.")
    authorization_webhook_cache_unauthorized_ttl: float = row("authorization.webhook.cacheUnauthorizedTTL --authorization-webhook-cache-unauthorized-ttl", 30.0, "How long a no is kept.")
    enable_debugging_handlers: bool = row("enableDebuggingHandlers --enable-debugging-handlers", True, "Serve logs, exec, attach, port-forward and /debug.")
    enable_system_log_handler: bool = row("enableSystemLogHandler", True, "Serve /var/log at /logs/.")
    enable_profiling_handler: bool = row("enableProfilingHandler", True, "Serve /debug/pprof/.")
    enable_debug_flags_handler: bool = row("enableDebugFlagsHandler", True, "Serve /debug/flags/v.")
    streaming_connection_idle_timeout: float = ignored("streamingConnectionIdleTimeout --streaming-connection-idle-timeout", 14400.0, "As in the Go kubelet, only the runtime ends an idle stream.")
    enable_system_log_query: bool = row("enableSystemLogQuery", False, "With the gate NodeLogQuery, let /logs/?query= read the journal.")
    enable_contention_profiling: bool = ignored("enableContentionProfiling --contention-profiling", False, "It profiles Go's locks.")
    show_hidden_metrics_for_version: str = ignored("showHiddenMetricsForVersion", "", "No metric is hidden.")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Diagnostics:
    """The agent's own logs and traces"""

    logging_verbosity: int = row("logging.verbosity --v", 0, "How much to log. Also -v.", least=0)
    logging_vmodule: tuple[Json, ...] = row("logging.vmodule --vmodule", (), "A verbosity for source files that match a pattern.", kind=kinds.VMODULE)
    logging_format: str = row("logging.format --logging-format", "text", "The form of log lines.", choices="text json")
    logging_options_text_split_stream: bool = row("logging.options.text.splitStream --log-text-split-stream", False, "Send info lines in text form to standard output.")
    logging_options_json_split_stream: bool = row("logging.options.json.splitStream --log-json-split-stream", False, "Send info lines in JSON form to standard output.")
    logging_flush_frequency: float = ignored("logging.flushFrequency --log-flush-frequency", 5.0, _BUFFER, kind=kinds.FLUSH_PERIOD)
    logging_options_text_info_buffer_size: str = ignored("logging.options.text.infoBufferSize --log-text-info-buffer-size", "0", _BUFFER, kind=kinds.QUANTITY)
    logging_options_json_info_buffer_size: str = ignored("logging.options.json.infoBufferSize --log-json-info-buffer-size", "0", _BUFFER, kind=kinds.QUANTITY)
    tracing_endpoint: str = row("tracing.endpoint", "", "An OTLP collector; localhost:4317 if tracing is set without it.")
    tracing_sampling_rate_per_million: int = row("tracing.samplingRatePerMillion", 0, "Spans to keep out of a million.", least=0, most=1_000_000)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Legacy:
    """Left over from cAdvisor and built-in cloud providers"""

    cloud_config: str = ignored("--cloud-config", "", "There are no built-in cloud providers.")
    application_metrics_count_limit: int = ignored("--application-metrics-count-limit", 100, _CADVISOR)
    container_hints: str = ignored("--container-hints", "/etc/cadvisor/container_hints.json", _CADVISOR)
    containerd: str = ignored("--containerd", "/run/containerd/containerd.sock", _CADVISOR)
    containerd_namespace: str = ignored("--containerd-namespace", "k8s.io", _CADVISOR)
    enable_load_reader: bool = ignored("--enable-load-reader", False, _CADVISOR)
    event_storage_age_limit: str = ignored("--event-storage-age-limit", "default=0", _CADVISOR)
    event_storage_event_limit: str = ignored("--event-storage-event-limit", "default=0", _CADVISOR)
    global_housekeeping_interval: float = ignored("--global-housekeeping-interval", 60.0, _CADVISOR)
    housekeeping_interval: float = ignored("--housekeeping-interval", 10.0, _CADVISOR)
    log_cadvisor_usage: bool = ignored("--log-cadvisor-usage", False, _CADVISOR)
    storage_driver_buffer_duration: float = ignored("--storage-driver-buffer-duration", 60.0, _CADVISOR)
    storage_driver_db: str = ignored("--storage-driver-db", "cadvisor", _CADVISOR)
    storage_driver_host: str = ignored("--storage-driver-host", "localhost:8086", _CADVISOR)
    storage_driver_password: str = row("--storage-driver-password", "root", _CADVISOR, support="ignored", secret=True)
    storage_driver_secure: bool = ignored("--storage-driver-secure", False, _CADVISOR)
    storage_driver_table: str = ignored("--storage-driver-table", "stats", _CADVISOR)
    storage_driver_user: str = ignored("--storage-driver-user", "root", _CADVISOR)
