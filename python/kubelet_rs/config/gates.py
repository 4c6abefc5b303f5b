"""What each feature gate does here. Their names, and their defaults in each release, are in generated/gates.py."""

from kubelet_rs.config.rows import Support
from kubelet_rs.generated.gates import GATE_SPECS, GateSpec

_HONOURED = """
    AllAlpha AllBeta AllowDNSOnlyNodeCSR AllowOverwriteTerminationGracePeriodSeconds CPUManagerPolicyBetaOptions
    ComponentFlagz ComponentStatusz ContainerCheckpoint DefaultPodSysctls DisableNodeKubeProxyVersion
    DynamicResourceAllocation ExecProbeTimeout ExtendWebSocketsToKubelet GracefulNodeShutdown
    GracefulNodeShutdownBasedOnPodPriority
    HugepageAwareEviction ImageMaximumGCAge InPlacePodLevelResourcesVerticalScaling InPlacePodVerticalScaling
    InPlacePodVerticalScalingInitContainers KubeletCrashLoopBackOffMax KubeletEnsureSecretPulledImages
    KubeletFineGrainedAuthz KubeletInUserNamespace KubeletPSI KubeletPodResourcesDynamicResources KubeletPodResourcesGet
    LoggingAlphaOptions LoggingBetaOptions MemoryQoS NodeDeclaredFeatures NodeLogQuery PodObservedGenerationTracking
    PodReadyToStartContainersCondition PodsAPI PreventStaticPodAPIReferences ReduceDefaultCrashLoopBackOffDecay
    ReloadKubeletServerCertificateFile ResourceHealthStatus ResourceHealthStatusMessage
    RestartAllContainersOnContainerExits RotateKubeletServerCertificate RuntimeClassInImageCriApi SELinuxMount
    SupplementalGroupsPolicy SystemdWatchdog TopologyManagerPolicyBetaOptions UserNamespacesSupport
"""
_REFUSED = "PodLevelResourceManagers QOSReserved"
"""Without them, pods would lack the CPUs or the memory that the operator has promised, and nothing would show it."""
_WITHOUT_OUTPUT = "CSIVolumeHealth ImageVolumeWithDigest KubeletAllocatedPodsEndpoint PodLogsQuerySplitStreams"
_EXCLUSIVE_RESIZES = "InPlacePodVerticalScalingExclusiveCPUs InPlacePodVerticalScalingExclusiveMemory"
_REFUSED_IN_USE = """
    AtomicWriteVolumeUserFields CPUManagerPolicyAlphaOptions ContainerStopSignals DRAWorkloadResourceClaims
    EmptyDirVolumeMode GRPCContainerProbeTLS GitRepoVolumeDriver H2CContainerProbe TopologyManagerPolicyAlphaOptions
    VolumeBindMountOptions
"""
_UNDECLARED = """
    DRANodeAllocatableResources DRAOptionalNodeOperations InPlacePodVerticalScalingMemoryBackedVolumes
    UserNamespacesHostNetworkSupport
"""
_ALWAYS_ON = """
    CSIServiceAccountTokenSecrets ClientsAllowCARotation ClusterTrustBundleProjection
    ContainerRestartRules CustomCPUCFSQuotaPeriod DRAConsumableCapacity DRAExtendedResource
    DisableCPUQuotaWithExclusiveCPUs EnvFiles HostnameOverride ImageVolume KubeletPodResourcesListUseActivePods
    KubeletSeparateDiskGC KubeletServiceAccountTokenForCredentialProviders MutableCSINodeAllocatableCount
    PodCertificateRequest PodLevelResources PodLevelResourcesFixKubeletQOSClass ProcMountType ReloadKubeletClientCAFile
    SELinuxChangePolicy SELinuxMountReadWriteOncePod TaintTolerationComparisonOperators TopologyManagerPolicyOptions
"""
NO_EFFECT = {
    **dict.fromkeys(_ALWAYS_ON.split(), "The feature is always on."),
    **dict.fromkeys(_REFUSED_IN_USE.split(), "A pod or a policy option that needs it is refused."),
    **dict.fromkeys(_UNDECLARED.split(), "The node does not declare the feature, so the cluster does not use it here."),
    **dict.fromkeys(_WITHOUT_OUTPUT.split(), "The metric, status field, route or parameter that it adds is absent."),
    **dict.fromkeys(_EXCLUSIVE_RESIZES.split(), "Such a resize is reported as Infeasible."),
    "CRIListStreaming": "A list that is too large for one reply is read in parts.",
    "ChangeContainerStatusOnKubeletRestart": "A restart of the agent never changes a container's status.",
    "EventedPLEG": "The runtime's events are used wherever they can be trusted.",
    "KubeletRegistrationGetOnExistsOnly": "An existing Node is always looked for.",
    "LocalStorageCapacityIsolationFSQuotaMonitoring": "Disk use is always measured by walking files.",
    "PLEGOnDemandRelist": "The runtime's events are used wherever they can be trusted.",
    "PodAndContainerStatsFromCRI": "Figures come from the cgroups, and from the runtime where there are none.",
}
_SUPPORT: dict[str, Support] = {
    **dict.fromkeys(_HONOURED.split(), "honoured"),
    **dict.fromkeys(_REFUSED.split(), "refused"),
}
_ON_IN_EVERY_RELEASE = {"KubeletEnsureSecretPulledImages": GateSpec("BETA", True, False)}
"""It closes a leak of private images."""
_NOT_YET = GateSpec("ALPHA", False, False)


def spec_in(name: str, minor: int) -> GateSpec:
    """A gate that came after this release is off, and one that went before it stays as it last was."""
    specs = GATE_SPECS[name]
    if minor > max(specs):
        return specs[max(specs)]._replace(locked=True)
    return _ON_IN_EVERY_RELEASE.get(name) or specs.get(minor, _NOT_YET)


def support_of(name: str) -> Support:
    return _SUPPORT.get(name, "ignored")


def why_ignored(name: str) -> str:
    return NO_EFFECT.get(name, "It concerns another component, Windows, or Go's libraries.")
