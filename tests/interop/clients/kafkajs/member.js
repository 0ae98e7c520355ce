// A member of a group, on kafkajs. See ../../suites/test_groups.py.

const { Kafka, logLevel } = require("kafkajs");

/**
 * @param {string} addresses
 * @param {string} name
 * @returns {Promise<void>}
 */
async function main(addresses, name) {
  const kafka = new Kafka({ brokers: addresses.split(","), logLevel: logLevel.NOTHING });
  const consumer = kafka.consumer({
    groupId: name,
    sessionTimeout: 6000,
    heartbeatInterval: 500,
    maxWaitTimeInMs: 500,
  });
  await consumer.connect();
  await consumer.subscribe({ topic: name, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) => console.log(`${partition} ${message.offset}`),
  });
  process.stdin.on("end", () => consumer.disconnect()).resume();
}

main(process.argv[2], process.argv[3]);
