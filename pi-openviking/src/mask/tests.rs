use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::token_formats::PREFIXES;
use super::*;

const RANDOM: &str = "Zq7Lm2Xc9Vb4Nn1Kd8Hs3Jf6Gw5Tr0Yp2Ue7Ia4Oo9Pl1Mk3Bj8Cv";

#[test]
fn every_provider_s_token_goes_wherever_it_stands() {
    assert!(
        PREFIXES.is_sorted_by_key(|(prefix, _)| prefix.as_bytes()[0]),
        "they are searched by first letter"
    );
    for (prefix, least) in PREFIXES {
        let token = format!("{prefix}{}", RANDOM.repeat(least / RANDOM.len() + 1));
        for (before, after) in [("", ""), ("密钥", "。"), ("\"a\\n", "\\n\""), ("(", ")."), ("-", " b")] {
            assert_eq!(secrets(&format!("{before}{token}{after}")), format!("{before}{MASK}{after}"));
        }
        assert_eq!(secrets(&format!("\x1b[32m{token}\x1b[m.")), "[masked].");
    }
}

#[test]
fn secrets_go_and_their_surroundings_stay() {
    for (text, secret) in [
        ("jwt @.", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"),
        ("postgres://app:@@db.internal:5432/app", "hunter"),
        ("DATABASE_URL=mysql://root:@@db/app?x=a", "p/ss@w0rd"),
        ("redis://:@@cache", "opensesame"),
        ("-----BEGIN RSA PRIVATE KEY-----@-----END RSA PRIVATE KEY-----", "\nMIIEowIBAAKCAQEA7\nab==\n"),
        ("KEY=\"-----BEGIN PRIVATE KEY-----@-----END PRIVATE KEY-----\"", "\\nMIIEowIBAAKCAQEA7\\n"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----@[cut]", "\nb3BlbnNzaC1rZXktdjEA\n"),
        ("PORT=80\r\nDB_PASSWORD=@\r\nDEBUG=1", "swordfish"),
        ("export SESSION_SECRET='@'", "correct horse"),
        ("AWS_SECRET_ACCESS_KEY=@", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
        ("aws_secret_access_key = @", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
        ("MAILER=@", RANDOM),
        ("token: \"@\" a", &RANDOM.repeat(9)),
        ("APP_KEY=@", "0f1e2d3c4b5a69788796a5b4c3d2e1f0"),
        ("ARK_API_KEY=@", "3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c"),
        ("{\"apiKey\": \"@\", \"n\": 1}", "0f1e2d3c4b5a6978"),
        ("{\\\"password\\\":\\\"@\\\"}", "swordfish"),
        ("  POSTGRES_PASSWORD: @\n", "changeme"),
        ("DB_PASSWORD_PROD=@\n", "swordfish"),
        ("db_password=@\n", "swordfish"),
        ("curl -H 'Authorization: Bearer @' x", "0f1e2d3c4b5a6978"),
        ("Authorization: Basic @", "YWRhOnN3b3JkZmlzaA=="),
        ("curl -u ada:@ x", "hunter22"),
        ("login --password @ -v", "hunter22"),
        ("mysql -u root -p@ shop", "swordfish"),
        ("mysql -u root -p@", "S3cretPw9"),
        ("mysqldump -h db -p'@' shop", "S3cret!Pw"),
        ("sshpass -p @ ssh -p 22 host", "swordfish"),
        ("Server=db;Pwd=@;Encrypt=yes", "swordfish"),
        ("<server><password>@</password></server>", "swordfish"),
        ("https://x.test/a?access_token=@&page=2", "0f1e2d3c4b5a6978"),
        ("the password is @.", "hunter22"),
        ("DB_PASSWORD=@ and", "{{ov_privacy:session:cptask_0f1e:0F3aHw4e}}"),
        ("with `@`", "{{ov_privacy:ada:viking://~/privacy/session/a#/values/0F3aHw4e}}"),
        ("数据库密码是 @，别忘了", "hunter22"),
        ("db:\n  password: @ # rotated\n  host: a", "correct horse battery"),
        ("login failed user=ada password=@ ip=10.0.0.1", "p&ss;w,rd"),
        ("docker run -e \"DB_PASSWORD=@\" db", "Xk9(v2Lq"),
        ("const pw = process.env.DB_PASSWORD ?? \"@\";", "swordfish"),
        ("kind: Secret\ndata:\n  url: @\ntype: Opaque", "cGc6Ly9h"),
        ("name,password\nada,@\n", "swordfish"),
        ("export JWT_SECRET=@", "aLongSecretKey"),
        ("  POSTGRES_PASSWORD: @\n", "the_secret_password"),
        ("password = @\n", "mySecretPassword"),
        ("Server=db;Uid=sa;Password=@;", "swordfish"),
        ("DB_PASSWORD=@\n", "contraseña"),
        ("password: \"@\"", "Müller-Straße"),
        ("password: @\n", "abc€def"),
        ("密码：@，别忘了", "芝麻开门"),
        ("id,password\n1,@\n", "password123"),
        ("const apiKey =\n  \"@\";", "swordfish"),
        ("password:\r\n  @\r\n", "Zq8vLm3xTr7w"),
        ("mysql -u root \\\r\n -p@", "swordfish"),
        ("the API key is @", "Zq8vLm3xTr7w"),
        ("gh secret set DB -b \"@\"", "swordfish"),
        ("kubectl create secret generic a --from-literal=db=@", "Zq8vLm3xTr7w"),
        ("api_token: @\nnext: line", &RANDOM.repeat(400)),
    ] {
        let masked = text.replacen('@', MASK, 1);
        assert_eq!(secrets(&text.replacen('@', secret, 1)), masked);
        assert_eq!(secrets(&masked), masked);
    }
}

#[test]
fn hashes_ids_and_code_stay() {
    for text in [
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "GIT_SHA=9fceb02d0ae598e95dc970b74767f19372d61af8 RUN_ID=3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c",
        "{\"key\": \"3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c\"}",
        "let token = lexer.next_token2(); if token == Token::Eof {}",
        "const API_KEY = process.env.API_KEY; password: string; secret: Option<String>,",
        "connect(password=password, api_key=settings.api_key_v2)\n  password=db_password\n",
        "API_KEY=$OPENAI_KEY TOKEN=${TOKEN} SECRET=<yours> PASSWORD= MAX_TOKENS=4096 PWD=/srv/app",
        "SECRET_KEY=os.environ['SECRET_KEY'] PRIMARY_KEY=id token: \"identifier\"",
        "sk-learn-compatible-estimators task-0f1e2d3c4b5a69788796a5b4 npm_config_update_notifier_interval_days",
        "http://localhost:3000/@scope/pkg ssh://git@host:22/a postgres://app:${PASSWORD}@db",
        "text.startsWith(\"-----BEGIN PRIVATE KEY-----\") && text.endsWith(\"-----END PRIVATE KEY-----\")",
        "mysql -u root -p shop; docker run --name mysql -u 1 -p3306:3306\nfind /var/lib/mysql -print",
        "login <password> <token>if</token> <password>${env.PW}</password> cd a;PWD=$(pwd)",
        "input(\"Password: \"); log(\"bad password: too short\"); secret \"db-creds\" not found",
        "--- PASS: TestLogin (0.00s)\nPASS src/auth.test.ts\n# pass 120\nproxy_pass http://app;\nMAX_TOKEN=4096",
        "headers = {\"Authorization\": f\"Bearer {token}\"}\n  password: ${{ secrets.DB }}\n  --token TOKEN",
        "password: '请输入密码'\n密码：不能为空",
        "the password is wrong; send a Bearer authentication header; docker run -u 1000:1000; 密码是必填项",
    ] {
        assert!(matches!(secrets(text), Cow::Borrowed(_)), "{}", secrets(text));
    }
}

#[test]
fn the_values_of_an_env_file_go_unless_they_are_plain() {
    assert_eq!(
        about(
            Sensitivity::EnvFile,
            "# db\nhost = a b\r\nX_1=\"y.z\"\nZ=\nZONE: c-d\ncat: d-e\nQUEUE=kafka\nPORT=80"
        ),
        "# db\nhost = [masked]\r\nX_1=\"[masked]\"\nZ=\nZONE: [masked]\ncat: d-e\nQUEUE=kafka\nPORT=80"
    );
    assert!(["{\"path\":\"app/.env\"}", "cat .env.local", "prod.env"].into_iter().all(names_env_file));
    assert!(
        !["cat .env.example", "rg process.env", "process.env.X", ".environment"]
            .into_iter()
            .any(names_env_file)
    );
}

#[test]
fn what_a_text_quotes_from_an_env_file_is_known() {
    let text = "./.env:1:A=b\napi/.env.prod:export C=d\n.env-3- e\nprod.env:4: F=g\n.env.example:1:H=i\n\
                a.ts:2:process.env:J=k\ncat: .env: No such file\nopts.env: string";
    assert_eq!(quoted_env_text(text).collect::<Vec<_>>(), ["A=b", "export C=d", " e", " F=g"]);
    for text in [
        "+++ b/.env.production\r\nA=b\r\ndiff --git a/x b/x\n+C=d",
        "look: <file name=\"/p/.env\">\nA=b\n</file>\nC=d",
        "==> api/.env <==\nA=b\n==> Makefile <==\nC=d",
    ] {
        assert_eq!(quoted_env_text(text).collect::<Vec<_>>(), ["A=b"]);
    }
    assert_eq!(
        quoted_env_text(".env\n1:A=b\n\nMakefile\n2:C=d\n.env\nREADME").collect::<Vec<_>>(),
        ["1:A=b"]
    );
}

#[test]
fn a_command_that_only_mentions_an_env_file_is_ordinary() {
    for command in
        ["git commit -m \"do not show .env\" && make", "echo .env >> .gitignore; npm test", "ls -la .env"]
    {
        assert_eq!(Sensitivity::of(command), Sensitivity::Ordinary, "{command}");
    }
    for command in
        ["ls .env && cat .env", "echo A=b >> api/.env", "git diff .env", "ls .env | xargs cat", ". .env-prod"]
    {
        assert_eq!(Sensitivity::of(command), Sensitivity::EnvFile, "{command}");
    }
}

/// How many of 2,000 seeded passwords of these characters leave four of them in a row to be read.
fn leaks(form: &str, characters: &[u8]) -> usize {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let leaks = |_: &usize| {
        let length = 8 + random.next_u32() % 17;
        let draw = |_| char::from(characters[random.next_u32() as usize % characters.len()]);
        let password: String = (0..length).map(draw).collect();
        let masked = secrets(&form.replace('@', &password)).into_owned();
        (4..=password.len())
            .map(|end| &password[end - 4..end])
            .any(|part| masked.contains(part) && !form.contains(part))
    };
    (0..2000).filter(leaks).count()
}

#[test]
fn all_but_one_in_two_hundred_random_passwords_go_to_their_end() {
    let printable: Vec<u8> = (b'!'..=b'~').collect();
    let usual: Vec<u8> =
        printable.iter().copied().filter(|c| c.is_ascii_alphanumeric() || b"!@#$%^&*".contains(c)).collect();
    for form in ["password: @", "db:\n  password: @\n  host: a", "DB_PASSWORD=@\n", "password = @\n"] {
        assert!(leaks(form, &printable) <= 10, "{form}: {}", leaks(form, &printable));
        assert!(leaks(form, &usual) <= 2, "{form}: {}", leaks(form, &usual));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 2000, ..ProptestConfig::default() })]
    #[test]
    fn any_text_is_taken_and_a_token_after_it_goes(
        text in "(PASSWORD|token|密码|é|sk-|eyJ|://|-----BEGIN |Bearer|-u|mysql -p|;Pwd|<password>|a1b2c3|[ =:@.\"'\\\\n\n\x1b]){0,12}",
    ) {
        let text = format!("{text}\nghp_{RANDOM}");
        prop_assert!(!secrets(&text).contains(RANDOM) && !about(Sensitivity::EnvFile, &text).contains(RANDOM));
    }
}

#[test]
fn each_url_of_a_run_loses_its_password() {
    assert_eq!(secrets(&"ps://p:made@".repeat(3000)), "ps://p:[masked]@".repeat(3000));
}
