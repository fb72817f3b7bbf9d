//! Secrets that are known by their position in a shell command, such as the word after `sshpass -p`.

use super::randomness;
use super::scan::{self, argument, behind, is_blank, line_after, run, span_of};
use super::secret_names::{Secrecy, is_capitals};

/// A short flag, and the programs or subcommands to which it gives a password. To others `-p` is a port.
#[rustfmt::skip]
const FLAGS: [(&str, &[&str]); 7] = [
    ("p", &["login", "sshpass", "mongo", "mongosh", "mongodump", "mongorestore", "cqlsh", "cypher-shell"]),
    ("P", &["sqlcmd", "bcp", "zip", "unzip", "mosquitto_pub", "mosquitto_sub", "ipmitool", "security"]),
    ("a", &["redis-cli", "valkey-cli", "redis-benchmark"]),
    ("w", &["ldapsearch", "ldapadd", "ldapmodify", "ldapwhoami", "add-generic-password"]),
    ("k", &["openssl", "nuget"]),
    ("N", &["ssh-keygen"]),
    ("b", &["secret"]),
];
/// Programs whose password follows `-p` with no blank.
const ATTACHED_PASSWORD: [&str; 8] =
    ["mysql", "mysqldump", "mysqladmin", "mariadb", "mariadb-dump", "7z", "rar", "unrar"];
/// Programs that take `user:password` after a flag.
const USER_AND_PASSWORD: [&str; 6] = ["curl", "http", "https", "smbclient", "etcdctl", "lftp"];
/// Arguments that make a command read a password from a pipe.
const PIPED_PASSWORD: [&str; 6] =
    ["--password-stdin", "--with-token", "sudo -S", "chpasswd", "--passphrase-fd", "secret "];

/// Whether the command has one of the `wanted` words before offset `at`.
fn has_word(text: &str, at: usize, wanted: &[&str]) -> bool {
    let lines = behind(text, at).replace("\\\r\n", " ").replace("\\\n", " ");
    let command = lines.rsplit(['\n', ';', '|', '&']).next().unwrap_or_default();
    // `sshpass -p x ssh -p 22` gives only its first `-p` a password.
    let mut words =
        command.rsplit([' ', '/', '"', '\'', '(', '`']).take_while(|word| !["ssh", "scp"].contains(word));
    words.any(|word| wanted.contains(&word))
}

/// The secret that `word`, a flag or program in `text`, introduces, and how surely it is one.
#[inline]
pub(super) fn at_word<'t>(text: &'t str, word: &str) -> Option<(&'t str, Secrecy)> {
    let (bytes, span) = (text.as_bytes(), span_of(text, word));
    let next = |at: usize| argument(text, run(bytes, at, is_blank));
    let password = match (&bytes[..span.start], word) {
        ([.., b' ', b'-'], "u" | "U" | "a") | ([.., b'-', b'-'], "user" | "proxy-user")
            if has_word(text, span.start, &USER_AND_PASSWORD) =>
        {
            let (user, password) =
                next(span.end + usize::from(text[span.end..].starts_with('='))).split_once([':', '%'])?;
            // A service that takes a key as the user's name leaves the password empty.
            if password.is_empty() { user } else { password }
        }
        ([.., b' ' | b'"' | b'\'', b'-'], _)
            if word.starts_with('p') && has_word(text, span.start, &ATTACHED_PASSWORD) =>
        {
            // `find /var/lib/mysql -print` names no user.
            let has_user = scan::line_before(text, span.start).contains(" -u");
            Some(argument(text, span.start + 1)).filter(|value| {
                !is_port(value) && (has_user || !randomness::is_plain(value) || value.len() > 5)
            })?
        }
        ([.., b' ', b'-'], _) => {
            let (_, programs) = FLAGS.iter().find(|(flag, _)| *flag == word)?;
            let value = Some(next(span.end)).filter(|value| !value.starts_with('-'))?;
            if !has_word(text, span.start, programs) {
                // Any program that is given a user may be given a password.
                let has_user = ["p", "P"].contains(&word)
                    && has_word(text, span.start, &["-u", "-U", "--user", "--username"]);
                return has_user.then_some((value, Secrecy::Token));
            }
            value
        }
        (_, "BY" | "by")
            if text[span.end..].starts_with(" '")
                && has_word(text, span.start, &["IDENTIFIED", "identified"]) =>
        {
            next(span.end)
        }
        (_, "from-literal") if has_word(text, span.start, &["secret"]) => {
            let pair = next(span.end + usize::from(text[span.end..].starts_with('=')));
            return Some((pair.split_once('=')?.1.trim_matches(['"', '\'']), Secrecy::Token));
        }
        (_, "echo" | "printf") => {
            let (said, program) = line_after(text, span.end).split_once(" | ")?;
            PIPED_PASSWORD.iter().find(|flag| program.contains(**flag))?;
            next(span_of(text, said.trim_start().trim_start_matches("-n").trim_start_matches("'%s'")).start)
        }
        (_, "htpasswd" | "add_user") => {
            let command = line_after(text, span.end).strip_prefix(' ')?.split([';', '|', '&', '>']).next()?;
            let is_given =
                word == "add_user" || command.split(' ').any(|it| it.starts_with('-') && it.contains('b'));
            next(span_of(text, command.trim_end().rsplit_once(' ').filter(|_| is_given)?.1).start)
        }
        (_, "sqlplus" | "expdp" | "impdp") => {
            let login = line_after(text, span.end).split(' ').find(|word| word.contains('/'))?;
            login.split_once('/')?.1.rsplit_once('@')?.0
        }
        // A variable of any name is masked if its value is so random that it can only be a key.
        _ if bytes.get(span.end) == Some(&b'=') && is_capitals(word) => {
            let is_key =
                |value: &&str| value.bytes().all(|byte| scan::is_name_byte(byte) || b"+/=".contains(&byte));
            Some(argument(text, span.end + 1))
                .filter(|value| is_key(value) && randomness::is_base62(value))?
        }
        _ => return None,
    };
    Some((password, Secrecy::Password))
}

/// Whether `value` is a port mapping, as in `docker run --name mysql -p3306:3306`.
fn is_port(value: &str) -> bool {
    value.split(':').all(|port| port.parse::<u16>().is_ok())
}
