"""Keeps Ray and vLLM on this machine. Both read these settings as they are imported."""

import os
from pathlib import Path

import pytest

os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    RAY_USAGE_STATS_ENABLED="0",
    # Otherwise Ray replaces 127.0.0.1 by an address that it finds through a public DNS server's.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    # Otherwise a call made before `ray.init` starts Ray with its defaults.
    RAY_ENABLE_AUTO_CONNECT="0",
)
RAY_VERSION = "2.61.0"


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """A local Ray that contacts loopback only. No test may start Ray in any other way."""
    from huggingface_hub.constants import HF_HOME

    # With this file in its home, Ray does not ask cloud metadata addresses where it is running.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("HOME", str(home))
        # Actors import the tests' own functions.
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        import ray
        import ray.data

        assert ray.__version__ == RAY_VERSION, "these settings are internals: check them first"
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early"
        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=256 << 20,
            _node_ip_address="127.0.0.1",
        )
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield ray
        ray.shutdown()
