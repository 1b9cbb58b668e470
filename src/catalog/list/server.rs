//! Asks a server for its relations and its settings.

use super::NameList;
use crate::catalog::spelling::escape_invalid;
use crate::error::{Error, ErrorKind, Result};
use crate::pgdata::settings::{KEPT, Settings};
use crate::pgdata::timeline::TimelineHistory;
use crate::server::Connection;
use crate::store::name::history_name;
use crate::types::{Lsn, Timeline, Timestamp};

const RELATIONS: &str = include_str!("relations.sql");
/// Lists the other databases to connect to. `SQL_ASCII` turns off encoding conversion, because a
/// connection must give a database's name in exactly the bytes that are stored.
const OTHER_DATABASES: &str = "
SET LOCAL client_encoding = SQL_ASCII;
SELECT datname FROM pg_database
WHERE datallowconn AND NOT datistemplate AND datname <> current_database() AND has_database_privilege(oid, 'CONNECT')";

/// Queries a primary's timeline and WAL insert position, or those of a standby's last restartpoint.
const POSITION: &str = "
SELECT CASE WHEN pg_is_in_recovery() THEN timeline_id
            ELSE ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int END,
       CASE WHEN pg_is_in_recovery() THEN checkpoint_lsn ELSE pg_current_wal_insert_lsn() END
FROM pg_control_checkpoint()";

const SETTINGS: &str = "
SELECT name, setting, source, array_to_string(enumvals, ' '),
       CASE WHEN NOT pg_is_in_recovery() THEN (extract(epoch FROM pg_conf_load_time()) * 1000000)::bigint END
FROM pg_settings";

impl NameList {
    /// Asks a server for its names, through libpq with this connection string. The WAL covers all
    /// databases, so every database that the user may connect to is queried, except templates.
    /// Nothing is changed on the server.
    ///
    /// # Errors
    /// If libpq is missing, or the database that `dsn` names cannot be read. The error message
    /// never contains a password.
    pub fn from_server(dsn: &str) -> Result<Self> {
        Self::ask(dsn).map_err(|error| Error::new(ErrorKind::BadNames, error))
    }

    fn ask(dsn: &str) -> Result<Self> {
        let (connection, mut names) = (Connection::open(dsn, None)?, Self::default());
        names.add_csv(&relations(&connection)?)?;
        // Some hosting providers forbid `pg_control_system()`. The names are then used without
        // checking that they are of the WAL's cluster.
        let system_id = connection.query("SELECT system_identifier FROM pg_control_system()");
        names.system_id = system_id.and_then(|row| row.get(0)).ok().map(i64::cast_unsigned);
        names.position = position(&connection).ok();
        names.history = names.position.and_then(|(timeline, _)| history(&connection, timeline));
        names.settings = Some(settings(&connection)?);
        for [name] in connection.query(OTHER_DATABASES)?.iter() {
            match Connection::open(dsn, Some(name)).and_then(|other| relations(&other)) {
                Ok(csv) => names.add_csv(&csv)?,
                Err(error) => names.warnings.push(Error::new(
                    ErrorKind::BadNames,
                    format!("no names from the database {}: {error}", escape_invalid(name)),
                )),
            }
        }
        Ok(names)
    }
}

/// The relations of one database, as CSV. A name in a `SQL_ASCII` database may not be valid UTF-8,
/// so after an encoding error the query is run again for the raw bytes.
fn relations(connection: &Connection) -> Result<String> {
    let csv = match connection.copy_out(RELATIONS) {
        Err(error) if error.message().contains("UTF8") => {
            connection.copy_out(&RELATIONS.replace("'UTF8'", "'SQL_ASCII'"))
        }
        csv => csv,
    };
    Ok(escape_invalid(&csv?))
}

fn position(connection: &Connection) -> Result<(Timeline, Lsn)> {
    let row = connection.query(POSITION)?;
    Ok((Timeline(row.get(0)?), row.get(1)?))
}

/// The server's history file, if it has one and the user may read files.
fn history(connection: &Connection, timeline: Timeline) -> Option<TimelineHistory> {
    let name = history_name(Some(timeline).filter(|timeline| timeline.0 > 1)?);
    let rows = connection.query(&format!("SELECT pg_read_file('pg_wal/{name}')")).ok()?;
    let [text] = rows.iter().next()?;
    TimelineHistory::parse(text, timeline).ok()
}

/// Reads the server's settings. `pg_settings` gives each number in the setting's base unit, so the
/// values parse like the unitless numbers of a configuration file.
fn settings(connection: &Connection) -> Result<Settings> {
    let is_kept = format!("name = ANY ('{{{}}}')", KEPT.join(","));
    let mut settings = Settings::default();
    for row in connection.query(&format!("{SETTINGS} WHERE {is_kept}"))?.iter() {
        let [name, value, source, choices, loaded] = row.map(escape_invalid);
        settings.since = loaded.parse().ok().map(Timestamp::from_unix_micros);
        if matches!(&*source, "command line" | "global" | "database" | "user" | "database user") {
            settings.overridden.insert(name.clone());
        }
        // Before version 15, `wal_compression` is a Boolean and has no `enumvals`.
        if name == "wal_compression" && !choices.is_empty() {
            settings.compression_methods = Some(choices.split(' ').map(String::from).collect());
        }
        settings.values.insert(name, value);
    }
    // A row of `pg_file_settings` overrides `pg_settings`: the file may have been edited since the
    // last reload, and the next reload will apply the edit.
    // The view calls a function, and `pg_read_all_data` gives the right to the view alone.
    let may_read = "SELECT has_table_privilege('pg_file_settings', 'SELECT') AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')";
    if connection.query(may_read)?.get::<char>(0)? == 't' {
        let query =
            format!("SELECT name, setting FROM pg_file_settings WHERE applied AND {is_kept}");
        for row in connection.query(&query)?.iter() {
            let [name, value] = row.map(escape_invalid);
            if !settings.overridden.contains(&name) {
                settings.values.insert(name, value);
            }
        }
    }
    Ok(settings)
}
