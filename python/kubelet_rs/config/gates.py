"""The feature gates of Kubernetes v1.34, and what a value other than the default does here."""

from typing import NamedTuple

from kubelet_rs.config.rows import Support

_ALPHA = """
    APIServingWithRoutine AllAlpha AllowUnsafeMalformedObjectDeletion CBORServingAndStorage
    CPUManagerPolicyAlphaOptions CSIVolumeHealth ClearingNominatedNodeNameAfterBinding ClientsAllowCBOR
    ClientsPreferCBOR CloudControllerManagerWebhook ComponentFlagz ComponentStatusz ContainerRestartRules
    ContainerStopSignals CrossNamespaceVolumeDataSource CustomCPUCFSQuotaPeriod DRAConsumableCapacity
    DRADeviceBindingConditions DRADeviceTaints DRAExtendedResource DRAPartitionableDevices
    DeploymentReplicaSetTerminatingReplicas EnvFiles EventedPLEG HPAConfigurableTolerance HPAScaleToZero
    HostnameOverride InPlacePodVerticalScalingExclusiveCPUs InPlacePodVerticalScalingExclusiveMemory
    InTreePluginPortworxUnregister InformerResourceVersion KubeletCrashLoopBackOffMax
    KubeletEnsureSecretPulledImages KubeletInUserNamespace LoggingAlphaOptions MaxUnavailableStatefulSet MemoryQoS
    NominatedNodeNameForExpectation PodAndContainerStatsFromCRI PodCertificateRequest PodLogsQuerySplitStreams
    PodTopologyLabelsAdmission QOSReserved ReduceDefaultCrashLoopBackOffDecay RelaxedServiceNameValidation
    ResourceHealthStatus RuntimeClassInImageCriApi StorageCapacityScoring StorageVersionAPI StorageVersionMigrator
    StrictIPCIDRValidation TopologyManagerPolicyAlphaOptions UnknownVersionInteroperabilityProxy
    UserNamespacesPodSecurityStandards WindowsCPUAndMemoryAffinity
"""
_BETA_ON = """
    APIResponseCompression APIServerIdentity AllowParsingUserUIDFromCertAuth CPUManagerPolicyBetaOptions
    ContainerCheckpoint ContextualLogging DRAAdminAccess DRAPrioritizedList DRAResourceClaimDeviceStatus
    DRASchedulerFilterTimeout DeclarativeValidation DetectCacheInconsistency DisableCPUQuotaWithExclusiveCPUs
    ExternalServiceAccountTokenSigner GracefulNodeShutdown GracefulNodeShutdownBasedOnPodPriority ImageMaximumGCAge
    InOrderInformers InPlacePodVerticalScaling JobManagedBy KubeletFineGrainedAuthz KubeletPSI
    KubeletPodResourcesDynamicResources KubeletPodResourcesGet KubeletSeparateDiskGC
    KubeletServiceAccountTokenForCredentialProviders ListFromCacheSnapshot LoggingBetaOptions
    MatchLabelKeysInPodTopologySpread MatchLabelKeysInPodTopologySpreadSelectorMerge OpenAPIEnums PodDeletionCost
    PodLevelResources PodObservedGenerationTracking PodReadyToStartContainersCondition PortForwardWebsockets
    PreferSameTrafficDistribution PreventStaticPodAPIReferences ProcMountType ReloadKubeletServerCertificateFile
    RemoteRequestHeaderUID RotateKubeletServerCertificate SELinuxChangePolicy SELinuxMountReadWriteOncePod
    SchedulerAsyncPreemption SchedulerPopFromBackoffQ ServiceAccountNodeAudienceRestriction
    SizeBasedListCostEstimate StatefulSetSemanticRevisionComparison StorageVersionHash
    StructuredAuthenticationConfigurationEgressSelector SupplementalGroupsPolicy SystemdWatchdog
    TokenRequestServiceAccountUIDValidation TopologyManagerPolicyBetaOptions TranslateStreamCloseWebsocketRequests
    UnauthenticatedHTTP2DOSMitigation UserNamespacesSupport WatchList WindowsGracefulNodeShutdown
"""
_BETA_OFF = """
    AllBeta ClusterTrustBundle ClusterTrustBundleProjection ConcurrentWatchObjectDecode CoordinatedLeaderElection
    DeclarativeValidationTakeover ImageVolume LocalStorageCapacityIsolationFSQuotaMonitoring
    MutableCSINodeAllocatableCount MutatingAdmissionPolicy NodeLogQuery SELinuxMount SchedulerAsyncAPICalls
    WatchCacheInitializationPostStartHook WatchListClient
"""
_FINAL_ON = """
    AggregatedDiscoveryRemoveBetaType DisableAllocatorDualWrite DisableNodeKubeProxyVersion
    DynamicResourceAllocation ExecProbeTimeout KubeletPodResourcesListUseActivePods StorageNamespaceIndex
    TopologyManagerPolicyOptions VolumeAttributesClass
"""
_FINAL_OFF = """
    AllowDNSOnlyNodeCSR AllowInsecureKubeletCertificateSigningRequests AllowOverwriteTerminationGracePeriodSeconds
    GitRepoVolumeDriver InPlacePodVerticalScalingAllocatedStatus KMSv1 KubeletRegistrationGetOnExistsOnly
    SeparateCacheWatchRPC WindowsHostNetwork
"""
_LOCKED_ON = """
    APIServerTracing AnonymousAuthConfigurableEndpoints AnyVolumeDataSource AuthorizeNodeWithSelectors
    AuthorizeWithSelectors BtreeWatchCache CPUManagerPolicyOptions CRDValidationRatcheting CSIMigrationPortworx
    ComponentSLIs ConsistentListFromCache CronJobsScheduledAnnotation CustomResourceFieldSelectors
    HonorPVReclaimPolicy JobBackoffLimitPerIndex JobPodReplacementPolicy JobSuccessPolicy KubeletCgroupDriverFromCRI
    KubeletTracing LoadBalancerIPMode LogarithmicScaleDown MatchLabelKeysInPodAffinity MemoryManager
    MultiCIDRServiceAllocator NFTablesProxyMode NodeInclusionPolicyInPodTopologySpread NodeSwap
    OrderedNamespaceDeletion PodIndexLabel PodLifecycleSleepAction PodLifecycleSleepActionAllowZero
    PodSchedulingReadiness ProbeHostPodSecurityStandards RecoverVolumeExpansionFailure RecursiveReadOnlyMounts
    RelaxedDNSSearchValidation RelaxedEnvironmentVariableValidation ResilientWatchCacheInitialization
    RetryGenerateName SchedulerQueueingHints SeparateTaintEvictionController ServiceAccountTokenJTI
    ServiceAccountTokenNodeBinding ServiceAccountTokenNodeBindingValidation ServiceAccountTokenPodNodeInfo
    ServiceTrafficDistribution SidecarContainers SizeMemoryBackedVolumes StatefulSetAutoDeletePVC
    StreamingCollectionEncodingToJSON StreamingCollectionEncodingToProtobuf StrictCostEnforcementForVAP
    StrictCostEnforcementForWebhooks StructuredAuthenticationConfiguration StructuredAuthorizationConfiguration
    TopologyAwareHints WinDSR WinOverlay
"""
_LOCKED_OFF = """
    AllowServiceLBStatusOnNonLB WatchFromStorageWithoutResourceVersion
"""

_HONOURED = """
    AllAlpha AllBeta CPUManagerPolicyBetaOptions ContainerCheckpoint CustomCPUCFSQuotaPeriod DisableNodeKubeProxyVersion
    DynamicResourceAllocation ExecProbeTimeout GracefulNodeShutdown GracefulNodeShutdownBasedOnPodPriority
    ImageMaximumGCAge ImageVolume InPlacePodVerticalScaling KubeletCrashLoopBackOffMax KubeletFineGrainedAuthz
    KubeletInUserNamespace KubeletPSI KubeletPodResourcesDynamicResources KubeletPodResourcesGet
    LoggingAlphaOptions LoggingBetaOptions
    PodObservedGenerationTracking PodReadyToStartContainersCondition PreventStaticPodAPIReferences
    ReduceDefaultCrashLoopBackOffDecay ReloadKubeletServerCertificateFile RotateKubeletServerCertificate
    SupplementalGroupsPolicy SystemdWatchdog TopologyManagerPolicyBetaOptions UserNamespacesSupport
"""
_REFUSED = """
    AllowOverwriteTerminationGracePeriodSeconds CPUManagerPolicyAlphaOptions CSIVolumeHealth
    ClusterTrustBundleProjection
    ComponentFlagz ComponentStatusz ContainerRestartRules ContainerStopSignals DRAConsumableCapacity DRAExtendedResource
    EnvFiles GitRepoVolumeDriver HostnameOverride InPlacePodVerticalScalingExclusiveCPUs
    InPlacePodVerticalScalingExclusiveMemory KubeletEnsureSecretPulledImages MemoryQoS PodAndContainerStatsFromCRI
    PodCertificateRequest PodLogsQuerySplitStreams QOSReserved ResourceHealthStatus RuntimeClassInImageCriApi
    TopologyManagerPolicyAlphaOptions
"""
_STAYS_ON = """
    DisableCPUQuotaWithExclusiveCPUs KubeletPodResourcesListUseActivePods KubeletSeparateDiskGC ProcMountType
    SELinuxChangePolicy SELinuxMountReadWriteOncePod TopologyManagerPolicyOptions
    KubeletServiceAccountTokenForCredentialProviders PodLevelResources
"""
_REASONS = dict.fromkeys(_STAYS_ON.split(), "The feature is always on.") | {
    "EventedPLEG": "The runtime's events are used wherever they can be trusted.",
    "KubeletRegistrationGetOnExistsOnly": "An existing Node is always looked for.",
    "LocalStorageCapacityIsolationFSQuotaMonitoring": "Disk use is always measured by walking files.",
    "MutableCSINodeAllocatableCount": "A CSI driver's volume limit is read when it registers.",
    "NodeLogQuery": "/logs/ serves files; it does not query the journal.",
    "SELinuxMount": "Volumes other than ReadWriteOncePod ones are relabelled by the runtime.",
}


class Gate(NamedTuple):
    stage: str
    """Alpha or Beta; empty for a gate that is stable or deprecated."""
    default: bool
    locked: bool
    support: Support
    reason: str
    """Why it is ignored."""


def _gates() -> dict[str, Gate]:
    support: dict[str, Support] = dict.fromkeys(_HONOURED.split(), "honoured")
    support.update(dict.fromkeys(_REFUSED.split(), "refused"))
    elsewhere = "It concerns another component, Windows, or Go's libraries."
    return {
        name: Gate(stage, default, locked, support.get(name, "ignored"), _REASONS.get(name, elsewhere))
        for names, stage, default, locked in (
            (_ALPHA, "Alpha", False, False),
            (_BETA_ON, "Beta", True, False),
            (_BETA_OFF, "Beta", False, False),
            (_FINAL_ON, "", True, False),
            (_FINAL_OFF, "", False, False),
            (_LOCKED_ON, "", True, True),
            (_LOCKED_OFF, "", False, True),
        )
        for name in names.split()
    }


GATES = _gates()
