"""Reads how the node is set up, with the slow parts side by side."""

from sparkctl.wire.system import Inspect, System


def inspect(request: Inspect) -> System:
    # The guard stays resident, and needs only `kernel_log` of this package.
    from concurrent.futures import ThreadPoolExecutor

    from sparkctl.node import boot, host, network, tcp
    from sparkctl.node.system import (
        account,
        docker,
        driver,
        firewall,
        kernel_log,
        pressure,
        protection,
        stores,
    )

    with ThreadPoolExecutor(max_workers=6) as pool:
        echoes = pool.submit(network.try_paths, request.paths)
        tcp_attempts = pool.submit(tcp.try_connections, request.tcp_attempts)
        log = pool.submit(kernel_log.read)
        root = pool.submit(account.try_root)
        clean = pool.submit(boot.ended_cleanly)
        engine = pool.submit(docker.read) if request.docker else None
        linked = driver.linker_folders()
        libraries = driver.libraries_in([*linked, *request.library_folders])
        consumers, oom_killers = pressure.read_processes()
        return System(
            booted=boot.began(),
            kernels=driver.installed_kernels(),
            boots_newest=driver.boots_newest(),
            library=driver.own_library(),
            other_libraries=libraries,
            linker_folders=tuple(folder for folder in linked if folder in libraries),
            min_free=pressure.min_free(),
            large_free_blocks=pressure.parse_buddyinfo(host.read(host.host_path("/proc/buddyinfo")) or ""),
            consumers=consumers,
            oom_killers=oom_killers,
            logind=account.read_logind(),
            disks=account.read_disks([str(host.state_dir()), *([docker.data_folder()] if engine else [])]),
            nccl_pins=account.nccl_pins(),
            protection=protection.read(),
            firewall=firewall.active(),
            trusted={file: stores.trusted(file) for file in request.trust_stores},
            caches={folder: stores.cache(folder) for folder in request.caches},
            tcp_attempts=tcp_attempts.result(),
            last_boot_was_clean=clean.result(),
            kernel_log=log.result(),
            root=root.result()[0],
            root_refusal=root.result()[1],
            docker=engine.result() if engine else None,
            echoes=echoes.result(),
        )
