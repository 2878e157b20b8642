"""Nomad's agent config. Each block is a class, whose fields are the settings that Yurt honours.

`MEANINGLESS` lists settings that are accepted without a word, since what they tune does not exist here.
`UNSUPPORTED` lists those that would matter, and get a warning. Any other name is an error.
"""

from typing import Any, ClassVar

from msgspec import Struct, field

from yurt.runtime.units import HOUR, MINUTE, SECOND


class Block(Struct, kw_only=True):
    MEANINGLESS: ClassVar[str] = ""
    UNSUPPORTED: ClassVar[str] = ""


class Ports(Block, kw_only=True):
    http: int = 4646
    rpc: int | None = None
    serf: int = 4648


class Addresses(Block, kw_only=True):
    MEANINGLESS = "serf"
    http: str = ""
    rpc: str = ""


class PreemptionBlock(Block, kw_only=True):
    system_scheduler_enabled: bool = True
    sysbatch_scheduler_enabled: bool = False
    batch_scheduler_enabled: bool = False
    service_scheduler_enabled: bool = False


class SchedulerBlock(Block, kw_only=True):
    UNSUPPORTED = "reject_job_registration"
    memory_oversubscription_enabled: bool = False
    pause_eval_broker: bool = False
    scheduler_algorithm: str = "binpack"
    preemption_config: PreemptionBlock = field(default_factory=PreemptionBlock)


class EtcdBlock(Block, kw_only=True):
    endpoints: list[str] = []
    prefix: str = "/yurt"
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    username: str = ""
    password: str = ""
    lease_ttl_ns: int = 3 * SECOND
    compact: bool = True


class ServerBlock(Block, kw_only=True):
    """A setting that is None has the default of `ServerConfig` or `Retention`."""

    MEANINGLESS = """authoritative_region encrypt raft_protocol raft_multiplier raft_boltdb raft_snapshot_threshold
        raft_snapshot_interval raft_trailing_logs rejoin_after_leave retry_join retry_interval retry_max start_join
        server_join non_voting_server redundancy_zone upgrade_version license_path plan_rejection_tracker
        root_key_gc_interval root_key_gc_threshold root_key_rotation_threshold deploy_query_rate_limit search
        enable_event_broker event_buffer_size"""
    UNSUPPORTED = (
        "data_dir enabled_schedulers job_default_priority job_max_priority job_max_source_size job_tracked_versions"
    )
    enabled: bool = False
    bootstrap_expect: int = 1
    etcd: EtcdBlock | None = None
    default_scheduler_config: SchedulerBlock | None = None
    num_schedulers: int | None = None
    min_heartbeat_ttl_ns: int | None = None
    heartbeat_grace_ns: int | None = None
    failover_heartbeat_ttl_ns: int | None = None
    max_heartbeats_per_second: float | None = None
    job_gc_interval_ns: int | None = None
    gc_batch_size: int | None = None
    eval_gc_threshold_ns: int | None = None
    batch_eval_gc_threshold_ns: int | None = None
    job_gc_threshold_ns: int | None = None
    node_gc_threshold_ns: int | None = None
    deployment_gc_threshold_ns: int | None = None
    acl_token_gc_threshold_ns: int | None = None
    csi_plugin_gc_threshold_ns: int | None = None
    csi_volume_claim_gc_interval_ns: int | None = None
    csi_volume_claim_gc_threshold_ns: int | None = None


class Reserved(Block, kw_only=True):
    UNSUPPORTED = "cores"
    cpu: int = 0
    memory: int = 0
    disk: int = 0
    reserved_ports: str = ""


class VolumeBlock(Block, kw_only=True):
    path: str = ""
    read_only: bool = False


class NetworkBlock(Block, kw_only=True):
    cidr: str = ""
    interface: str = ""
    reserved_ports: str = ""


class ArtifactBlock(Block, kw_only=True):
    MEANINGLESS = "gcs_timeout git_timeout hg_timeout s3_timeout disable_filesystem_isolation set_environment_variables"
    http_read_timeout_ns: int | None = None
    http_max_size: str = ""
    decompression_size_limit: str = ""
    decompression_file_count_limit: int | None = None


class ServerJoin(Block, kw_only=True):
    MEANINGLESS = "retry_max retry_interval"
    retry_join: list[str] = []
    start_join: list[str] = []


class ClientBlock(Block, kw_only=True):
    MEANINGLESS = """network_speed no_host_uuid gc_parallel_destroys client_max_port client_min_port cni_path
        cni_config_dir bridge_network_name bridge_network_subnet bridge_network_hairpin_mode cgroup_parent chroot_env
        bind_wildcard_default_host_network template reservable_cores"""
    UNSUPPORTED = "state_dir drain_on_shutdown nomad_service_discovery"
    enabled: bool = False
    servers: list[str] = []
    server_join: ServerJoin = field(default_factory=ServerJoin)
    alloc_dir: str = ""
    node_class: str = ""
    node_pool: str = "default"
    meta: dict[str, str] = {}
    options: dict[str, str] = {}
    network_interface: str = ""
    cpu_total_compute: int = 0
    memory_total_mb: int = 0
    disk_total_mb: int = 0
    disk_free_mb: int = 0
    reserved: Reserved = field(default_factory=Reserved)
    min_dynamic_port: int = 20000
    max_dynamic_port: int = 32000
    host_volume: dict[str, VolumeBlock] = {}
    host_network: dict[str, NetworkBlock] = {}
    artifact: ArtifactBlock = field(default_factory=ArtifactBlock)
    disable_remote_exec: bool = False
    max_kill_timeout_ns: int = 30 * SECOND
    gc_interval_ns: int = 60 * SECOND
    gc_max_allocs: int = 50
    gc_disk_usage_threshold: float | None = None
    gc_inode_usage_threshold: float | None = None


class Plugin(Block, kw_only=True):
    MEANINGLESS = "args"
    config: dict[str, Any] = {}


class Acl(Block, kw_only=True):
    MEANINGLESS = "token_ttl policy_ttl role_ttl replication_token"
    enabled: bool = False
    token_min_expiration_ttl_ns: int = MINUTE
    token_max_expiration_ttl_ns: int = 24 * HOUR


class Tls(Block, kw_only=True):
    MEANINGLESS = "tls_prefer_server_cipher_suites"
    UNSUPPORTED = "rpc_upgrade_mode tls_cipher_suites"
    http: bool = False
    rpc: bool = False
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    verify_https_client: bool = False
    verify_server_hostname: bool = False
    tls_min_version: str = "tls12"


class Simulation(Block, kw_only=True):
    enabled: bool = False


class AgentConfig(Block, kw_only=True):
    MEANINGLESS = """consul vault autopilot sentinel reporting plugin_dir enable_debug disable_update_check
        disable_anonymous_signature leave_on_interrupt leave_on_terminate ui telemetry"""
    UNSUPPORTED = """audit limits http_api_response_headers log_json log_file log_rotate_bytes log_rotate_duration
        log_rotate_max_files enable_syslog syslog_facility"""
    name: str = ""
    region: str = "global"
    datacenter: str = "dc1"
    data_dir: str = ""
    bind_addr: str = "127.0.0.1"
    log_level: str = "INFO"
    ports: Ports = field(default_factory=Ports)
    addresses: Addresses = field(default_factory=Addresses)
    advertise: Addresses = field(default_factory=Addresses)
    server: ServerBlock = field(default_factory=ServerBlock)
    client: ClientBlock = field(default_factory=ClientBlock)
    plugin: dict[str, Plugin] = {}
    acl: Acl = field(default_factory=Acl)
    tls: Tls = field(default_factory=Tls)
    simulation: Simulation = field(default_factory=Simulation)
