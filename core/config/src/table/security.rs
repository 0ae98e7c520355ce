//! Broker settings for encryption, logins and access control.
//!
//! Whoever sets one of these counts on a protection, so one that Ottla cannot give is refused.

use super::reasons::*;
use crate::setting::*;

pub(super) const SETTINGS: &[Setting] = &[
    class("alter.config.policy.class.name").refused(PLUG_IN),
    string("authorizer.class.name").default("").refused(ACCESS_CONTROL),
    class("client.quota.callback.class").refused(PLUG_IN),
    list("config.providers").default("").live().refused(PLUG_IN),
    int("connection.failed.authentication.delay.ms").default("100").min(0).unused(SECURITY),
    long("connections.max.reauth.ms").default("0").refused(SECURITY),
    class("create.topic.policy.class.name").refused(PLUG_IN),
    long("delegation.token.expiry.check.interval.ms").default("3600000").min(1).unused(SECURITY),
    long("delegation.token.expiry.time.ms").default("86400000").min(1).unused(SECURITY),
    long("delegation.token.max.lifetime.ms").default("604800000").min(1).unused(SECURITY),
    password("delegation.token.secret.key").refused(SECURITY),
    class("principal.builder.class")
        .default("org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder")
        .per_broker()
        .refused(PLUG_IN),
    class("sasl.client.callback.handler.class").refused(SECURITY),
    list("sasl.enabled.mechanisms").default("GSSAPI").per_broker().refused(SECURITY),
    password("sasl.jaas.config").per_broker().refused(SECURITY),
    string("sasl.kerberos.kinit.cmd").default("/usr/bin/kinit").per_broker().refused(SECURITY),
    long("sasl.kerberos.min.time.before.relogin").default("60000").per_broker().refused(SECURITY),
    list("sasl.kerberos.principal.to.local.rules")
        .default("DEFAULT")
        .per_broker()
        .refused(SECURITY),
    string("sasl.kerberos.service.name").per_broker().refused(SECURITY),
    double("sasl.kerberos.ticket.renew.jitter").default("0.05").per_broker().refused(SECURITY),
    double("sasl.kerberos.ticket.renew.window.factor")
        .default("0.8")
        .per_broker()
        .refused(SECURITY),
    class("sasl.login.callback.handler.class").refused(SECURITY),
    class("sasl.login.class").refused(SECURITY),
    int("sasl.login.connect.timeout.ms").refused(SECURITY),
    int("sasl.login.read.timeout.ms").refused(SECURITY),
    short("sasl.login.refresh.buffer.seconds").default("300").per_broker().refused(SECURITY),
    short("sasl.login.refresh.min.period.seconds").default("60").per_broker().refused(SECURITY),
    double("sasl.login.refresh.window.factor").default("0.8").per_broker().refused(SECURITY),
    double("sasl.login.refresh.window.jitter").default("0.05").per_broker().refused(SECURITY),
    long("sasl.login.retry.backoff.max.ms").default("10000").refused(SECURITY),
    long("sasl.login.retry.backoff.ms").default("100").refused(SECURITY),
    string("sasl.mechanism.controller.protocol").default("GSSAPI").refused(SECURITY),
    string("sasl.mechanism.inter.broker.protocol").default("GSSAPI").per_broker().refused(SECURITY),
    boolean("sasl.oauthbearer.allow.unverified.audience").default("false").refused(SECURITY),
    boolean("sasl.oauthbearer.allow.unverified.issuer").default("false").refused(SECURITY),
    string("sasl.oauthbearer.assertion.algorithm")
        .default("RS256")
        .allow(Allowed::AnyCaseOf(&["ES256", "RS256"]))
        .refused(SECURITY),
    string("sasl.oauthbearer.assertion.claim.aud").refused(SECURITY),
    int("sasl.oauthbearer.assertion.claim.exp.seconds")
        .default("300")
        .range(0, 86400)
        .refused(SECURITY),
    string("sasl.oauthbearer.assertion.claim.iss").refused(SECURITY),
    boolean("sasl.oauthbearer.assertion.claim.jti.include").default("false").refused(SECURITY),
    int("sasl.oauthbearer.assertion.claim.nbf.seconds")
        .default("60")
        .range(0, 3600)
        .refused(SECURITY),
    string("sasl.oauthbearer.assertion.claim.sub").refused(SECURITY),
    string("sasl.oauthbearer.assertion.file").refused(SECURITY),
    string("sasl.oauthbearer.assertion.private.key.file").refused(SECURITY),
    password("sasl.oauthbearer.assertion.private.key.passphrase").refused(SECURITY),
    string("sasl.oauthbearer.assertion.template.file").refused(SECURITY),
    string("sasl.oauthbearer.client.credentials.client.id").refused(SECURITY),
    password("sasl.oauthbearer.client.credentials.client.secret").refused(SECURITY),
    int("sasl.oauthbearer.clock.skew.seconds").default("30").refused(SECURITY),
    list("sasl.oauthbearer.expected.audience").default("").refused(SECURITY),
    string("sasl.oauthbearer.expected.issuer").refused(SECURITY),
    long("sasl.oauthbearer.jwks.endpoint.refresh.ms").default("3600000").refused(SECURITY),
    long("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms").default("10000").refused(SECURITY),
    long("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms").default("100").refused(SECURITY),
    string("sasl.oauthbearer.jwks.endpoint.url").refused(SECURITY),
    class("sasl.oauthbearer.jwt.retriever.class")
        .default("org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever")
        .refused(SECURITY),
    class("sasl.oauthbearer.jwt.validator.class")
        .default("org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator")
        .refused(SECURITY),
    string("sasl.oauthbearer.scope").refused(SECURITY),
    string("sasl.oauthbearer.scope.claim.name").default("scope").refused(SECURITY),
    string("sasl.oauthbearer.sub.claim.name").default("sub").refused(SECURITY),
    string("sasl.oauthbearer.token.endpoint.url").refused(SECURITY),
    class("sasl.server.callback.handler.class").refused(SECURITY),
    int("sasl.server.max.receive.size").default("524288").refused(SECURITY),
    string("security.inter.broker.protocol")
        .default("PLAINTEXT")
        .one_of(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"])
        .honoured(
            "The listener at which other brokers reach this one, in place of \
             `inter.broker.listener.name`. Any value but `PLAINTEXT` stops the start.",
        ),
    string("security.providers").refused(PLUG_IN),
    boolean("ssl.allow.dn.changes").default("false").refused(SECURITY),
    boolean("ssl.allow.san.changes").default("false").refused(SECURITY),
    list("ssl.cipher.suites").default("").per_broker().refused(SECURITY),
    string("ssl.client.auth")
        .default("none")
        .one_of(&["required", "requested", "none"])
        .per_broker()
        .refused(SECURITY),
    list("ssl.enabled.protocols").default("TLSv1.2,TLSv1.3").per_broker().refused(SECURITY),
    string("ssl.endpoint.identification.algorithm").default("https").per_broker().refused(SECURITY),
    class("ssl.engine.factory.class").per_broker().refused(SECURITY),
    password("ssl.key.password").per_broker().refused(SECURITY),
    string("ssl.keymanager.algorithm").default("SunX509").per_broker().refused(SECURITY),
    password("ssl.keystore.certificate.chain").per_broker().refused(SECURITY),
    password("ssl.keystore.key").per_broker().refused(SECURITY),
    string("ssl.keystore.location").per_broker().refused(SECURITY),
    password("ssl.keystore.password").per_broker().refused(SECURITY),
    string("ssl.keystore.type").default("JKS").per_broker().refused(SECURITY),
    string("ssl.principal.mapping.rules").default("DEFAULT").refused(SECURITY),
    string("ssl.protocol").default("TLSv1.3").per_broker().refused(SECURITY),
    string("ssl.provider").per_broker().refused(SECURITY),
    string("ssl.secure.random.implementation").per_broker().refused(SECURITY),
    string("ssl.trustmanager.algorithm").default("PKIX").per_broker().refused(SECURITY),
    password("ssl.truststore.certificates").per_broker().refused(SECURITY),
    string("ssl.truststore.location").per_broker().refused(SECURITY),
    password("ssl.truststore.password").per_broker().refused(SECURITY),
    string("ssl.truststore.type").default("JKS").per_broker().refused(SECURITY),
];
