//! The Postgres wire message by message, for what a driver hides or never sends.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::*;

const INT4: u32 = 23;
const NUMERIC: u32 = 1700;
const TEXT: u16 = 0;
const BINARY: u16 = 1;

struct Wire(TcpStream);

impl Wire {
    fn open(server: &Server) -> Self {
        let socket = TcpStream::connect(server.postgres_address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(socket)
    }

    fn logged_in(server: &Server) -> Self {
        let mut wire = Self::open(server);
        wire.send("", b"\0\x03\0\0user\0ada\0\0");
        assert_eq!(wire.replies().last().unwrap(), "Z I");
        wire
    }

    fn send(&mut self, kind: &str, body: &[u8]) -> &mut Self {
        let length = (body.len() as u32 + 4).to_be_bytes();
        self.0
            .write_all(&[kind.as_bytes(), &length, body].concat())
            .unwrap();
        self
    }

    fn read(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// The message's type, and the part of it that tests care about.
    fn reply(&mut self) -> String {
        let kind = char::from(self.read(1)[0]);
        let length = u32::from_be_bytes(self.read(4).try_into().unwrap());
        let body = self.read(length as usize - 4);
        let text = String::from_utf8_lossy(&body).replace('\0', " ");
        match kind {
            'C' | 'S' | 'Z' => format!("{kind} {}", text.trim_end()),
            'D' => format!("D {}", body[6..].escape_ascii()),
            'E' => format!("E {}", &text.split_once(" C").unwrap().1[..5]),
            _ => kind.to_string(),
        }
    }

    /// Up to and including `ReadyForQuery`.
    fn replies(&mut self) -> Vec<String> {
        let mut replies = vec![self.reply()];
        while !replies.last().unwrap().starts_with('Z') {
            replies.push(self.reply());
        }
        replies
    }

    fn query(&mut self, sql: &str) -> Vec<String> {
        self.send("Q", format!("{sql}\0").as_bytes()).replies()
    }

    fn parse(&mut self, name: &str, sql: &str, oids: &[u32]) -> &mut Self {
        let mut body = format!("{name}\0{sql}\0").into_bytes();
        body.extend((oids.len() as u16).to_be_bytes());
        body.extend(oids.iter().flat_map(|oid| oid.to_be_bytes()));
        self.send("P", &body)
    }

    /// `formats` are those of the parameters and of the results.
    fn bind(&mut self, statement: &str, values: &[&[u8]], formats: [u16; 2]) -> &mut Self {
        let mut body = format!("\0{statement}\0").into_bytes();
        body.extend(
            [1, formats[0], values.len() as u16]
                .map(u16::to_be_bytes)
                .concat(),
        );
        for value in values {
            body.extend([&(value.len() as u32).to_be_bytes(), *value].concat());
        }
        body.extend([1, formats[1]].map(u16::to_be_bytes).concat());
        self.send("B", &body)
    }

    fn execute(&mut self, max_rows: u8) -> &mut Self {
        self.send("E", &[0, 0, 0, 0, max_rows])
    }

    fn sync(&mut self) -> Vec<String> {
        self.send("S", b"").replies()
    }
}

#[test]
fn encryption_is_declined_and_a_newer_protocol_is_negotiated_down() {
    let server = Server::empty();
    let mut wire = Wire::open(&server);
    for request in [80_877_104u32, 80_877_103] {
        assert_eq!(wire.send("", &request.to_be_bytes()).read(1), b"N");
    }
    let replies = wire.send("", b"\0\x03\0\x02user\0ada\0\0").replies();
    assert_eq!(replies[..2], ["v", "R"]);
    for expected in [
        "S client_encoding UTF8",
        "S standard_conforming_strings on",
        "K",
    ] {
        assert!(
            replies.iter().any(|reply| reply == expected),
            "{expected} in {replies:?}"
        );
    }
}

#[test]
fn an_empty_query_has_its_own_reply() {
    let server = Server::empty();
    let mut wire = Wire::logged_in(&server);
    assert_eq!(wire.query(" ; -- nothing"), ["I", "Z I"]);
    wire.parse("", "", &[])
        .bind("", &[], [TEXT; 2])
        .send("D", b"P\0")
        .execute(0);
    assert_eq!(wire.sync(), ["1", "2", "n", "I", "Z I"]);
}

#[test]
fn the_session_reports_its_transaction_and_zone() {
    let server = Server::empty();
    let mut wire = Wire::logged_in(&server);
    assert_eq!(wire.query("BEGIN"), ["C BEGIN", "Z T"]);
    assert_eq!(wire.query("SELEC"), ["E 42601", "Z E"]);
    assert_eq!(wire.query("SELECT 1"), ["E 25P02", "Z E"]);
    assert_eq!(wire.query("ROLLBACK"), ["C ROLLBACK", "Z I"]);
    assert_eq!(
        wire.query("SET TIME ZONE 'Asia/Tokyo'"),
        ["C SET", "S TimeZone Asia/Tokyo", "Z I"]
    );
}

#[test]
fn a_portal_is_suspended_and_ends_with_its_transaction() {
    let server = Server::empty();
    let mut wire = Wire::logged_in(&server);
    wire.parse("", "SELECT value FROM generate_series(1, 3)", &[])
        .bind("", &[], [TEXT; 2]);
    let replies = wire.send("D", b"P\0").execute(2).execute(2).sync();
    assert_eq!(
        replies,
        ["1", "2", "T", "D 1", "D 2", "s", "D 3", "C SELECT 1", "Z I"]
    );
    assert_eq!(wire.execute(0).sync(), ["E 34000", "Z I"]);
}

#[test]
fn describing_a_command_does_not_act_and_a_portal_acts_once() {
    let server = Server::empty();
    let mut wire = Wire::logged_in(&server);
    wire.parse("s", "CREATE SCHEMA once", &[])
        .send("D", b"Ss\0");
    let replies = wire.bind("s", &[], [TEXT; 2]).send("D", b"P\0").sync();
    assert_eq!(replies, ["1", "t", "n", "2", "n", "Z I"]);
    let replies = wire.bind("s", &[], [TEXT; 2]).execute(0).execute(0).sync();
    assert_eq!(replies, ["2", "C CREATE SCHEMA", "E 55000", "Z I"]);
}

#[test]
fn an_error_drops_the_rest_up_to_sync() {
    let server = Server::empty();
    let mut wire = Wire::logged_in(&server);
    wire.parse("s", "SELECT $1", &[INT4])
        .bind("s", &[b"seven"], [TEXT; 2])
        .execute(0);
    wire.parse("", "CREATE SCHEMA skipped", &[])
        .bind("", &[], [TEXT; 2])
        .execute(0);
    assert_eq!(wire.sync(), ["1", "E 22P02", "Z I"]);
    assert_eq!(
        wire.query("SHOW SCHEMAS LIKE 'skipped'"),
        ["T", "C SELECT 0", "Z I"]
    );
    assert_eq!(wire.bind("s", &[], [TEXT; 2]).sync(), ["E 08P01", "Z I"]);
    assert_eq!(wire.parse("s", "SELECT 1", &[]).sync(), ["E 42P05", "Z I"]);
    assert_eq!(wire.query("DEALLOCATE s"), ["C DEALLOCATE", "Z I"]);
    assert_eq!(
        wire.bind("s", &[b"7"], [TEXT; 2]).sync(),
        ["E 26000", "Z I"]
    );
}

#[test]
fn decimal_parameters_are_exact_in_both_formats() {
    let server = Server::empty();
    let mut wire = Wire::logged_in(&server);
    let text = "-1234567890123456789012345678.9012345678";
    let digits = [1234, 5678, 9012, 3456, 7890, 1234, 5678, 9012, 3456, 7800];
    let binary: Vec<u8> = [10, 6, 0x4000, 10]
        .into_iter()
        .chain(digits)
        .flat_map(u16::to_be_bytes)
        .collect();
    wire.parse("", "SELECT $1", &[NUMERIC]).sync();
    let replies = wire
        .bind("", &[text.as_bytes()], [TEXT, BINARY])
        .execute(0)
        .sync();
    assert_eq!(replies[1], format!("D {}", binary.escape_ascii()));
    let replies = wire.bind("", &[&binary], [BINARY, TEXT]).execute(0).sync();
    assert_eq!(replies[1], format!("D {text}"));

    // The parameter is inferred as decimal(3, 2), and must not be rounded to it.
    wire.parse("", "SELECT CAST(1 AS decimal(3, 2)) < $1", &[])
        .sync();
    assert_eq!(
        wire.bind("", &[b"1.001"], [TEXT; 2]).execute(0).sync()[1],
        "D t"
    );
}

#[test]
fn malformed_messages_get_an_error() {
    let server = Server::empty();
    let mut wire = Wire::logged_in(&server);
    assert_eq!(
        wire.send("Q", b"SELECT 'caf\xe9'\0").replies(),
        ["E 22021", "Z I"]
    );
    let bind = b"\0\0\0\0\0\x01\0\0\0\x02hi\0\0";
    for length in 0..bind.len() {
        assert_eq!(wire.send("B", &bind[..length]).sync(), ["E 08P01", "Z I"]);
    }
    assert_eq!(wire.query("SELECT 1"), ["T", "D 1", "C SELECT 1", "Z I"]);
    wire.0.write_all(b"Q\x7f\xff\xff\xff").unwrap();
    assert_eq!(wire.reply(), "E 54000");
}

#[tokio::test]
async fn a_dropped_connection_stops_its_query() {
    let mut server = Server::patient();
    for sql in [ENDLESS_WORK, ENDLESS_ROWS] {
        let mut wire = Wire::logged_in(&server);
        wire.parse("", sql, &[])
            .bind("", &[], [TEXT; 2])
            .send("D", b"P\0")
            .send("H", b"")
            .execute(0);
        assert_eq!([wire.reply(), wire.reply(), wire.reply()], ["1", "2", "T"]);
    }
    server.signal("TERM");
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn a_drain_tells_an_idle_connection_why_it_ends() {
    let mut server = Server::patient();
    let mut wire = Wire::logged_in(&server);
    server.signal("INT");
    assert_eq!(wire.reply(), "E 57P01");
    assert!(server.exited().await.success());
}
