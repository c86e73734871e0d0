// Required by Mocha. It listens to the run beside the project's own reporter.
'use strict'
const { Report } = require('./report.cjs')

const main = require('fs').realpathSync(process.argv[1])
const { Runner } = require('module').createRequire(main)(main.replace(/(.*\/mocha)\/.*/, '$1'))
const run = Runner.prototype.run

Runner.prototype.run = function () {
  const report = new Report()
  const add = outcome => (test, error) =>
    report.add(test.file, test.titlePath(), outcome, error ? [error] : [])
  this.on('pass', add('passed')).on('fail', add('failed')).on('pending', add('skipped'))
  this.on('end', () => report.end())
  Runner.prototype.run = run
  return run.apply(this, arguments)
}
