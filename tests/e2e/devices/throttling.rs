//! Is a card called throttled when something is wrong with it, and not for using all its power?

use super::*;

#[test]
fn a_card_at_its_own_power_cap_is_sound_unless_it_is_far_too_slow() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &[BUSY_ON_0]);
    // NVML's reasons, the card's default limit in watts, its clock of 1,980 MHz, and the evidence.
    let cards = [
        ("0x4", "300", "1410", None),
        ("0x4", "70", "800", None),
        ("0x4", "300", "800", Some("averaged 800 of 1,980 MHz")),
        ("0x4", "700", "1410", Some("set to 300 W, and its default is 700 W")),
        ("0x44", "300", "1410", Some("throttled by heat")),
        ("0xc", "300", "1410", Some("throttled by a hardware slowdown")),
    ];
    for batch in cards.chunks(3) {
        let start = |&(reasons, watts, clock, evidence)| {
            let name = format!("{reasons}-{watts}-{clock}");
            let mut command = scene.gpuprof(&[]);
            command.args(briefly(job.pid())).args(["--no-ebpf", "-r", "5", "-o", &name]);
            command.env("SIMULATED_NVML_THROTTLE", reasons);
            command.env("SIMULATED_NVML_DEFAULT_WATTS", watts);
            command.env("SIMULATED_NVML_MEGAHERTZ", clock);
            (Running::start(&mut command), evidence)
        };
        for (recorder, evidence) in Vec::from_iter(batch.iter().map(start)) {
            let summary = recorder.succeed().stderr;
            assert_says(&summary, &["the power cap in 100%"]);
            match evidence {
                Some(evidence) => assert_says(&summary, &["[throttled]", evidence]),
                None => assert_lacks(&summary, &["[throttled]"]),
            }
        }
    }
}
