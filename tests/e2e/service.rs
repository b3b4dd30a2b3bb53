use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[tokio::test]
async fn a_plist_parser_reads_the_agent() {
    let home = Home::new(TWO_MODELS, &Provider::start().await.unwrap());
    let printed = home
        .run_with(&[("NO_PROXY", "<a>")], &["service", "print", "--launchd"])
        .await
        .out;
    let agent: Value = plist::from_bytes(printed.as_bytes()).unwrap();
    let config = home.path(".config/standin/config.toml");
    assert_eq!(
        agent["ProgramArguments"],
        json!([env!("CARGO_BIN_EXE_standin"), "serve", "--config", config])
    );
    assert_eq!(
        json!([agent["KeepAlive"], agent["EnvironmentVariables"]]),
        json!([true, { "NO_PROXY": "<a>" }])
    );
}

#[tokio::test]
#[ignore = "needs systemd-analyze"]
async fn systemd_accepts_the_unit() {
    let home = Home::new(TWO_MODELS, &Provider::start().await.unwrap());
    let program = home.path("standin");
    std::fs::copy(env!("CARGO_BIN_EXE_standin"), &program).unwrap();
    // Another test's child may still hold the copy open for writing.
    let print = async || {
        home.program(
            program.to_str().unwrap(),
            &["service", "print", "--systemd"],
        )
        .output()
        .await
        .ok()
    };
    let folder = tempfile::tempdir().unwrap();
    let unit = folder.path().join("standin.service");
    std::fs::write(&unit, eventually(print).await.stdout).unwrap();
    let mut verify = tokio::process::Command::new("systemd-analyze");
    let verdict = verify
        .args(["--user", "verify"])
        .arg(unit)
        .env("XDG_RUNTIME_DIR", folder.path())
        .output()
        .await
        .unwrap();
    assert!(
        verdict.status.success() && !String::from_utf8_lossy(&verdict.stderr).contains("standin"),
        "{verdict:?}"
    );
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn install_will_not_leave_a_key_behind_in_the_shell() {
    let home = Home::empty();
    home.write(
        "bin/systemctl",
        "#!/bin/sh\necho \"$@\" >> \"$HOME/calls\"\n",
    );
    std::fs::set_permissions(
        home.path("bin/systemctl"),
        std::fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let bin = home.path("bin");
    let shell = [
        ("STANDIN_LISTEN", "127.0.0.1:0"),
        ("HOLYSHEEP_API_KEY", "cr_secret"),
        ("HTTPS_PROXY", "http://u:secret@h"),
        ("PATH", bin.to_str().unwrap()),
    ];
    const UNIT: &str = ".config/systemd/user/standin.service";

    home.run_with(&shell, &["service", "install"])
        .await
        .expect(1, &["would lack HOLYSHEEP_API_KEY", "--copy-keys"]);
    assert!(!home.path(UNIT).exists());
    home.run_with(&shell, &["service", "install", "--copy-keys"])
        .await
        .expect(0, &["HTTPS_PROXY holds a password"]);
    assert!(home.read(UNIT).contains("Type=notify") && !home.read(UNIT).contains("secret"));
    home.run(&["config", "check"]).await.expect(0, &[]);
    for action in ["status", "uninstall"] {
        home.run_with(&shell, &["service", action])
            .await
            .expect(0, &[]);
    }
    let calls = home
        .read("calls")
        .replace("--user ", "")
        .replace(" standin.service", "");
    assert_eq!(
        calls,
        format!(
            "show-environment\nshow-environment\ndaemon-reload\nenable {}\nrestart\n--no-pager status\ndisable --now\n",
            home.path(UNIT).display()
        )
    );
    assert!(!home.path(UNIT).exists());
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs root, systemd, iproute2 and cgroup2"]
fn the_service_works_under_a_real_systemd() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/systemd/enter");
    let ran = std::process::Command::new(script)
        .arg(env!("CARGO_BIN_EXE_standin"))
        .output()
        .unwrap();
    assert!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat())
    );
}

#[tokio::test]
async fn a_secret_in_the_upstream_flag_stays_out_of_the_service_file() {
    let home = Home::empty();
    let print = async |url| home.run(&["service", "print", "--upstream", url]).await;
    for url in [
        "https://me:hunter2@gateway.example/v1",
        "https://gateway.example/v1?api-key=hunter2-hunter2",
        "\u{a0}https://me:hunter2@gateway.example/v1",
    ] {
        let refused = print(url).await;
        refused.expect(2, &["set HOLYSHEEP_BASE_URL"]);
        assert!(!refused.out.contains("hunter2") && !refused.err.contains("hunter2"));
    }
    let plain = "https://gateway.example/v1?api-version=2025-04-01";
    print(plain).await.expect(0, &[plain]);

    // Beside a config file's providers the variable would not help, so it is not advised.
    home.write(
        ".config/standin/config.toml",
        "[providers.p]\nbase_url = 'http://127.0.0.1:1/v1'\n[models.a]\nprovider = 'p'\n",
    );
    let refused = print("https://me:hunter2@gateway.example/v1").await;
    refused.expect(2, &["the config file has its own"]);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn an_install_that_fails_to_start_leaves_the_service_as_it_was() {
    const UNIT: &str = ".config/systemd/user/standin.service";
    let home = Home::empty();
    home.write(".config/standin/.env", "HOLYSHEEP_API_KEY=cr_secret\n");
    let script = format!(
        r#"echo "$2" >> "$HOME/calls"; [ "$2" != restart ] || ! grep -q doomed "$HOME/{UNIT}""#
    );
    let path = home.install("systemctl", &script);
    let install = async |primary| {
        let arguments = [
            "service",
            "install",
            "--listen",
            "127.0.0.1:0",
            "--primary",
            primary,
        ];
        home.run_with(&[("PATH", &path)], &arguments).await
    };

    install("doomed").await.expect(1, &["removed again"]);
    assert!(!home.path(UNIT).exists());

    install("sound").await.expect(0, &[]);
    let working = home.read(UNIT);
    home.write("calls", "");
    install("doomed")
        .await
        .expect(1, &["earlier service is back"]);
    assert_eq!(home.read(UNIT), working);
    let calls = home.read("calls");
    assert!(
        calls.ends_with("restart\n") && !calls.contains("disable"),
        "{calls}"
    );
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn under_npx_the_earlier_program_is_replaced_only_by_one_that_starts() {
    const COPY: &str = ".local/share/standin/bin/standin";
    let home = Home::empty();
    home.write(".config/standin/.env", "HOLYSHEEP_API_KEY=cr_secret\n");
    home.write(COPY, "the earlier program");
    home.write("_npx/README", "");
    let cached = home.path("_npx/standin");
    let mut cp = std::process::Command::new("cp");
    assert!(
        cp.arg(env!("CARGO_BIN_EXE_standin"))
            .arg(&cached)
            .status()
            .unwrap()
            .success()
    );
    for (systemctl, starts) in [(r#"[ "$2" != restart ]"#, false), ("true", true)] {
        let arguments = ["service", "install", "--listen", "127.0.0.1:0"];
        let mut install = home.program(cached.to_str().unwrap(), &arguments);
        install.env("PATH", home.install("systemctl", systemctl));
        assert_eq!(install.output().await.unwrap().status.success(), starts);
        let is_the_earlier = std::fs::read(home.path(COPY)).unwrap() == b"the earlier program";
        assert_eq!(is_the_earlier, !starts);
        assert!(!home.path(COPY).with_extension("old").exists());
    }
}
