//! Tells whether a connection over loopback comes from another account of this machine.
//!
//! Only Linux can say who owns the other end of a TCP connection. It is asked through
//! `sock_diag(7)`, which looks one socket up by its addresses.

use tokio::net::TcpStream;

/// Always false, since this system cannot tell.
#[cfg(not(target_os = "linux"))]
pub fn is_another_user(_: &TcpStream) -> bool {
    false
}

/// Whether to treat the peer as another user: its owner is neither this user nor root, or the
/// lookup failed because the peer has gone or file descriptors have run out.
#[cfg(target_os = "linux")]
pub fn is_another_user(stream: &TcpStream) -> bool {
    use linux::Owner;

    let (Ok(peer), Ok(own)) = (stream.peer_addr(), stream.local_addr()) else {
        return true;
    };
    match linux::owner(peer, own) {
        Ok(Owner::User(id)) => id != 0 && id != super::user_id(),
        // A closed socket has no owner. If it passed, anyone could evade the check by closing
        // early.
        Ok(Owner::Closed) => true,
        // The peer has reset the connection, or is outside this kernel, as Windows is for WSL.
        Ok(Owner::Unknown) => stream.peer_addr().is_err(),
        Err(error) => super::open_files::have_run_out(&error),
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        io,
        net::{IpAddr, SocketAddr},
    };

    use rustix::net::{
        AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send,
        socket_with,
    };

    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPPROTO_TCP: u8 = 6;
    const QUERY_BYTES: u32 = 72;
    /// Offsets in the reply, which is an `nlmsghdr` and an `inet_diag_msg`.
    const TYPE_AT: usize = 4;
    const UID_AT: usize = 80;
    const INODE_AT: usize = 84;

    pub enum Owner {
        User(u32),
        /// The socket lingers, but no process has it.
        Closed,
        Unknown,
    }

    /// The owner of the socket that is connected from `source` to `destination`.
    pub fn owner(source: SocketAddr, destination: SocketAddr) -> io::Result<Owner> {
        let kernel = socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            Some(netlink::SOCK_DIAG),
        )?;
        send(&kernel, &query(source, destination), SendFlags::empty())?;
        let mut reply = [0; 256];
        // The kernel has answered by the time that `send` returns.
        recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;
        let number = |at: usize| u32::from_ne_bytes(std::array::from_fn(|n| reply[at + n]));
        Ok(
            if !reply[TYPE_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()) {
                Owner::Unknown
            } else if number(INODE_AT) == 0 {
                Owner::Closed
            } else {
                Owner::User(number(UID_AT))
            },
        )
    }

    /// An `nlmsghdr` and an `inet_diag_req_v2`.
    fn query(source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
        let family = if source.is_ipv4() {
            AddressFamily::INET
        } else {
            AddressFamily::INET6
        };
        let padded = |address: SocketAddr| match address.ip() {
            IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let (sequence_and_sender, any_state, any_interface, no_cookie) =
            ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
        [
            &QUERY_BYTES.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &NLM_F_REQUEST.to_ne_bytes(),
            &sequence_and_sender,
            &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
            &any_state,
            &source.port().to_be_bytes(),
            &destination.port().to_be_bytes(),
            &padded(source),
            &padded(destination),
            &any_interface,
            &no_cookie,
        ]
        .concat()
    }
}
