//! A real Redis for one test.

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    process::{Child, Command, Stdio},
    time::Duration,
};

/// Runs `redis-server` from the `PATH` on a free loopback port, and kills it when dropped.
pub struct Redis {
    port: u16,
    server: Child,
}

impl Redis {
    pub async fn start() -> io::Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        Self::start_on(port).await
    }

    pub async fn start_on(port: u16) -> io::Result<Self> {
        let arguments = [
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &port.to_string(),
        ];
        let mut redis = Self {
            port,
            server: Command::new("redis-server")
                .args(arguments)
                .stdout(Stdio::null())
                .spawn()?,
        };
        while tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))
            .await
            .is_err()
        {
            if let Some(status) = redis.server.try_wait()? {
                return Err(io::Error::other(format!(
                    "redis-server ended with {status}"
                )));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(redis)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn pid(&self) -> u32 {
        self.server.id()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
