//! Recognising a file of keys or passwords by its name or its content, so that no seat is shown it.

use std::path::Path;
use std::sync::LazyLock;

use globset::{Glob, GlobSet};
use regex::Regex;
use shared::text;

/// Files and folders that are secret whatever they hold: git's history, and where tools keep their logins.
static ALWAYS: LazyLock<GlobSet> = LazyLock::new(|| {
    globs(&[
        ".{git,ssh,aws,azure,gnupg,kube,docker,oci,gcloud,terraform,terraform.d,password-store,openviking}",
        ".{env*,flaskenv,dev.vars*,secret,secrets}",
        "{.,_}netrc",
        ".{npmrc,yarnrc,yarnrc.yml,pypirc,git-credentials,dockercfg,terraformrc,authinfo,boto,s3cfg}",
        ".{pgpass,my.cnf,mylogin.cnf,htpasswd,htdigest,vault-token,vault?pass*,sentryclirc,databrickscfg}",
        ".{pi-brainstorm.yaml,mcp.json,claude.json,*_history}",
        "{pi-brainstorm.yaml,wp-config.php,secrets.sh,credentials.sh,key.properties,keystore.properties}",
    ])
});
/// Files that are secret unless their extension marks source code, like `id_rsa_parser.py` or `cache.key.ts`.
static UNLESS_SOURCE: LazyLock<GlobSet> = LazyLock::new(|| {
    globs(&[
        "*id[_-]{rsa,dsa,ecdsa,ed25519,ed448}*",
        "*[_-]{rsa,dsa,ecdsa,ed25519}",
        "*{deploy,private,ssh,api,secret,access,root}{,.,_,-}key{,s}{,.txt,.json,.csv,.der,.asc}",
        "*.{env,pem,p8,p12,pfx,pkcs8,pkcs12,ppk,jks,keystore,keytab,kdbx,ovpn,gpg,secret,token}{,.*}",
        "env{,[._-]{prod,production,dev,development,local,staging}{,.*}}",
        "*.{tfstate,tfvars,tfplan,kubeconfig,publishsettings}{,.*}",
        "{,*[._-]}{credential,secret}{,s}{,.*}",
        "{client_secret,service{,_,-}account}*.json",
        "*firebase-adminsdk*.json",
        "{,.}{auth,token}.{json,toml,pickle}",
        "{password,passwords,token}.txt",
        "{kubeconfig,htpasswd,pgpass.conf,ov.conf,ovcli.conf,rclone.conf,local.settings.json}{,.*}",
    ])
});
/// Files that are secret unless their extension marks source or data, like `en.key.json` or Conda's `env.yml`.
static UNLESS_SOURCE_OR_DATA: LazyLock<GlobSet> = LazyLock::new(|| globs(&["*.key{,.*}", "env.*"]));
const DATA: &str = "json yaml yml toml xml po";
/// Folders whose files are secret unless they are source code, as Docker's `secrets/db_password` is.
const FOLDERS: [&str; 2] = ["secrets", "credentials"];
/// File extensions of source code, documents and public keys.
const SOURCE: &str = "astro c cc cjs clj cpp cs css cts cxx dart erl ex exs fs go groovy h hpp hs html java jl js jsx kt kts lua m md mdx mjs mts php \
                      proto pub py pyi rb rs rst scala scss sh sql svelte swift tf ts tsx vue zig";

/// What editors, file managers and people add to the name of a copy: `~`, `.bak`, ` copy 2`, `-2026-01-31`.
static COPY_MARK: LazyLock<Regex> = LazyLock::new(|| {
    let words = "bak|bkp|backup|old|orig|original|copy|save|saved|prev|new|sw[op]|te?mp|副本|[0-9][0-9t:z]*";
    Regex::new(&format!(r"^copy of |^\.?#|[~#]+$|(?:[ ._(~-]+(?:{words})[0-9]*[)~#]*)+(\.|$)")).unwrap()
});

/// How a private key begins: in PEM, in a `.ppk` file, and as Kubernetes stores PEM, in base64.
static KEY_HEADER: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        "BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-{4,5}",
        "PuTTY-User-Key-File-[0-9]+: ",
        "LS0tLS1CRUdJTiB(QUklWQVRF|SU0EgUFJJVkFURS|FQyBQUklWQVRF|PUEVOU1NIIFBSSVZBVEU)",
    ];
    Regex::new(&patterns.join("|")).unwrap()
});

/// Kinds of secret content, each known by patterns that must all be found.
static SECRET_CONTENT: LazyLock<Vec<Vec<Regex>>> = LazyLock::new(|| {
    let kinds: [&[&str]; 5] = [
        &["AGE-SECRET-KEY-1[A-Z0-9]{50}"],
        // A private JSON Web Key.
        &[r#""kty" ?:"#, r#""d" ?: ?"[A-Za-z0-9_-]{40}"#],
        // The keys that AWS offers for download.
        &[r"\A(.*Access key ID,Secret access key|AWSAccessKeyId=)"],
        // Terraform's state.
        &[r#""serial": ?[0-9]+,[ \r\n]*"lineage": ?""#],
        // A kubeconfig. Its first key must open the file, so that a document with an example does not match.
        &[
            r#"kind"?: *["']?Config["',\r\n]"#,
            r#"users"?:"#,
            r#"\A(#.*\n|[-{" \t\r\n])*(apiVersion|kind|clusters|contexts|current-context|preferences|users)"?:"#,
        ],
    ];
    kinds.map(|patterns| patterns.iter().map(|pattern| Regex::new(pattern).unwrap()).collect()).into()
});

fn globs(patterns: &[&str]) -> GlobSet {
    let glob = |pattern| globset::GlobBuilder::new(pattern).empty_alternates(true).build().unwrap();
    GlobSet::new(patterns.iter().copied().map(glob).collect::<Vec<Glob>>()).unwrap()
}

/// The last name in `path` in lower case, and the name of the file that it would be a copy of.
fn names(path: &Path) -> [String; 2] {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    [COPY_MARK.replace_all(&name, "$1").into_owned(), name]
}

/// Whether a file's extension marks source code or a document.
pub fn has_source_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| SOURCE.split(' ').any(|known| extension.eq_ignore_ascii_case(known)))
}

/// Whether everything in a folder of this name is secret.
pub fn is_secret_folder(path: &Path) -> bool {
    names(path).iter().any(|name| ALWAYS.is_match(name))
}

/// Whether a file's name, or the name of a folder in `path`, says that it holds secrets.
pub fn is_secret_file(path: &Path) -> bool {
    let names = names(path);
    let extension = names[0].rsplit_once('.').map(|(_, extension)| extension);
    let has_extension = |extensions: &str| extensions.split(' ').any(|known| extension == Some(known));
    let is_among = |globs: &GlobSet| names.iter().any(|name| globs.is_match(name));
    let has_secret_name =
        is_among(&UNLESS_SOURCE) || (is_among(&UNLESS_SOURCE_OR_DATA) && !has_extension(DATA));
    let among_secrets = || {
        let mut folders = path.ancestors().skip(1).flat_map(self::names);
        folders.any(|folder| FOLDERS.contains(&folder.as_str()))
    };
    let is_workflow = path.parent().is_some_and(|folder| folder.ends_with(".github/workflows"));
    let is_source = has_extension(SOURCE) || (is_workflow && has_extension("yml yaml"));
    path.ancestors().any(is_secret_folder) || (!is_source && (has_secret_name || among_secrets()))
}

/// Whether `text` is secret under any name: a private key, AWS's keys, a kubeconfig or Terraform's state.
pub fn is_secret_text(text: &str) -> bool {
    KEY_HEADER.find_iter(text).any(|header| is_key_body(&text[header.end()..]))
        || SECRET_CONTENT.iter().any(|patterns| patterns.iter().all(|pattern| pattern.is_match(text)))
}

/// Whether a real key follows a header. A parser's source has the header alone, and a manual a placeholder.
fn is_key_body(after_header: &str) -> bool {
    // Without its backslashes, a key in a string is base64 too.
    let block = text::head(after_header, 1000).split("----").next().unwrap_or_default().replace('\\', "");
    let classes = [char::is_ascii_digit, char::is_ascii_lowercase, char::is_ascii_uppercase];
    let looks_random = |run: &&str| run.len() >= 32 && classes.iter().all(|is| run.chars().any(|c| is(&c)));
    let runs = block.split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/');
    let length: usize = runs.filter(looks_random).map(str::len).sum();
    // The shortest key has 64 characters. A manual may show a line or two, and then an ellipsis.
    length >= if block.contains("...") || block.contains('…') { 200 } else { 50 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_file_is_known_in_any_case_and_as_any_copy() {
        let secret = "id_rsa id_ed25519_deploy id_ecdsa-work github_id_rsa deploy_key ci_rsa terraform.tfstate \
                      prod.tfvars prod.auto.tfvars.json tls.key tls.key.enc site.pem AuthKey.p8 release.jks \
                      putty.ppk .env .env.local prod.env .envrc .netrc _netrc .npmrc .pgpass .htpasswd .my.cnf \
                      .git-credentials .vault-token .bash_history credentials credentials.json aws-credentials.csv \
                      secrets.yaml secrets.prod.toml client_secret_42.apps.json serviceAccountKey.json auth.json \
                      accessKeys.csv ci_accessKeys.csv rootkey.csv api.key.json master.key.production \
                      env.production env.uat env-local env.prod.json kubeconfig wp-config.php secrets/db_password .ssh/config .aws.old/config .docker/config.json";
        let copies = [
            "{}",
            "{}~",
            "{}.bak",
            "{}.backup",
            "{}.1767225600.backup",
            "{}.orig",
            "{}.old2",
            "{}_old",
            "{}.1",
            "{}-2026-01-31",
            "{} copy",
            "{} copy 2",
            "{} (1)",
            "{}.~1~",
            "{}.swp",
        ];
        for (name, copy) in secret.split(' ').flat_map(|name| copies.map(|copy| (name, copy))) {
            for path in [copy.replace("{}", name), copy.replace("{}", name).to_uppercase()] {
                assert!(is_secret_file(Path::new(&path)), "{path}");
            }
        }
        for path in
            ["credentials (1).json", "auth.old.json", "Copy of auth.json", "#.netrc#", "auth - 副本.json"]
        {
            assert!(is_secret_file(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn source_and_public_keys_are_not_secret() {
        let plain = "id_generator.rs id_map.json id_rsa.pub id_ed25519_deploy.pub id_rsa.pub.bak id_rsa_parser.py \
                     i18n/en.key.json fr.key.yml env.yml env.d.ts env-vars.txt \
                     cache.key.ts env.rs environment.yml keyboard.json keys.json credentials.rs secrets.md main.tf \
                     src/credentials/mod.rs tokenizer.json secret-scanning.yml .gitignore .github/ci.yml \
                     .github/workflows/check-secrets.yml \
                     .dockerignore .terraform.lock.hcl main.rs.bak package.json site.crt Dockerfile";
        for path in plain.split(' ') {
            assert!(!is_secret_file(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn a_key_is_known_by_its_content_and_code_that_reads_keys_is_not() {
        let (header, body) = (|kind| format!("-----BEGIN {kind}-----"), "Ab1+".repeat(16));
        let placeholder =
            |inside: &str| format!("{}\n{inside}\n-----END PRIVATE KEY-----\n{body}", header("PRIVATE KEY"));
        for text in [
            format!("{}\r\n{body}\r\n", header("OPENSSH PRIVATE KEY")),
            format!("key: |\n  {}\n\n  {body}", header("PGP PRIVATE KEY BLOCK")),
            format!(r#"{{"private_key": "{}\n{body}\n"}}"#, header("PRIVATE KEY")),
            format!("KEY = \"{}\\n\" +\n  \"{body}\"", header("RSA PRIVATE KEY")),
            format!("client-key-data: LS0tLS1CRUdJTiBSU0EgUFJJVkFURSBLRVk{body}"),
            format!("PuTTY-User-Key-File-3: ssh-ed25519\nPublic-Lines: 1\n{body}"),
            format!("{}\nVersion: 2\nComment: mine\n\n{body}", header("PGP PRIVATE KEY BLOCK")),
            format!("---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----\nComment: \"mine\"\n{body}"),
            format!("# {}\n# {body}\n# {body}\n# {body}\n# {body}\n# ...", header("RSA PRIVATE KEY")),
            format!(r#"{{"kty": "EC", "d": "{}"}}"#, "Ab1-".repeat(11)),
            "Access key ID,Secret access key\r\nAKIA,x".into(),
            "AWSAccessKeyId=AKIA\nAWSSecretKey=x".into(),
            "# Ours\r\n---\r\napiVersion: v1\r\nkind: Config\r\nusers:\r\n- user:\r\n    token: x".into(),
            r#"{"users":[{"user":{"password":"x"}}],"kind":"Config"}"#.into(),
            "{\n  \"serial\": 7,\n  \"lineage\": \"a\"\n}".into(),
        ] {
            assert!(is_secret_text(&text), "{text}");
        }
        for text in [
            format!("if line == \"{}\" {{ parse(rest) }}", header("RSA PRIVATE KEY")),
            format!("{}\n{body}", header("PUBLIC KEY")),
            format!("{}\n{body}", header("CERTIFICATE")),
            placeholder("..."),
            placeholder("<paste your key here>"),
            placeholder(&"X".repeat(70)),
            placeholder(&format!("{body}\n...")),
            placeholder(&format!("{body}…")).replace('\n', "\\n"),
            "tls.key: LS0tLS1CRUdJTiBSU0EgUFJJVkFURSBLRVktLS0tLQo=".into(),
            "apiVersion: skaffold/v4\nkind: Config\nbuild: {}".into(),
            "apiVersion: v1\nkind: ConfigMap\ndata:\n  users: all".into(),
            "# Setup\n\n```yaml\napiVersion: v1\nkind: Config\nusers: []\n```".into(),
        ] {
            assert!(!is_secret_text(&text), "{text}");
        }
    }
}
