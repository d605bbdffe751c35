<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model metaid="hiv_treatment" id="hiv_treatment">
    <listOfCompartments>
      <compartment id="country" spatialDimensions="3" size="1" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="U" compartment="country" initialConcentration="17940000" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="I1" compartment="country" initialConcentration="16300" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="I2" compartment="country" initialConcentration="9000" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="I3" compartment="country" initialConcentration="11000" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="T1" compartment="country" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="T2" compartment="country" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="T3" compartment="country" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="carriers" constant="false"/>
      <parameter id="infectivity" constant="false"/>
      <parameter id="transmission" value="0.0029273" constant="true"/>
      <parameter id="relative_1" value="427.47" constant="true"/>
      <parameter id="relative_3" value="992.96" constant="true"/>
      <parameter id="relative_treated" value="0.04" constant="true"/>
      <parameter id="recruitment" value="1032672" constant="true"/>
      <parameter id="caution" value="1.338e-07" constant="true"/>
      <parameter id="k_decline_1" value="0.66545" constant="true"/>
      <parameter id="k_decline_2" value="0.0079757" constant="true"/>
      <parameter id="k_treat" value="0.0001" constant="true"/>
      <parameter id="k_recover_3" value="0.77557" constant="true"/>
      <parameter id="k_recover_2" value="0.13636" constant="true"/>
    </listOfParameters>
    <listOfRules>
      <assignmentRule variable="carriers">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply>
            <plus/>
            <ci> I1 </ci>
            <ci> I2 </ci>
            <ci> I3 </ci>
            <ci> T1 </ci>
            <ci> T2 </ci>
            <ci> T3 </ci>
          </apply>
        </math>
      </assignmentRule>
      <assignmentRule variable="infectivity">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply>
            <times/>
            <ci> transmission </ci>
            <apply>
              <plus/>
              <apply>
                <times/>
                <ci> relative_1 </ci>
                <ci> I1 </ci>
              </apply>
              <ci> I2 </ci>
              <apply>
                <times/>
                <ci> relative_3 </ci>
                <ci> I3 </ci>
              </apply>
              <apply>
                <times/>
                <ci> relative_treated </ci>
                <apply>
                  <plus/>
                  <ci> T1 </ci>
                  <ci> T2 </ci>
                  <ci> T3 </ci>
                </apply>
              </apply>
            </apply>
          </apply>
        </math>
      </assignmentRule>
    </listOfRules>
    <listOfReactions>
      <reaction id="entry" reversible="false">
        <listOfProducts>
          <speciesReference species="U" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <ci> recruitment </ci>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="infection" reversible="false">
        <listOfReactants>
          <speciesReference species="U" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="I1" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <apply>
                <divide/>
                <apply>
                  <times/>
                  <ci> U </ci>
                  <ci> infectivity </ci>
                </apply>
                <apply>
                  <plus/>
                  <ci> U </ci>
                  <ci> carriers </ci>
                </apply>
              </apply>
              <apply>
                <exp/>
                <apply>
                  <times/>
                  <apply>
                    <minus/>
                    <ci> caution </ci>
                  </apply>
                  <ci> carriers </ci>
                </apply>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decline_1" reversible="false">
        <listOfReactants>
          <speciesReference species="I1" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="I2" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k_decline_1 </ci>
              <ci> I1 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decline_2" reversible="false">
        <listOfReactants>
          <speciesReference species="I2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="I3" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k_decline_2 </ci>
              <ci> I2 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="treatment" reversible="false">
        <listOfReactants>
          <speciesReference species="I3" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="T3" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k_treat </ci>
              <ci> I3 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="recover_3" reversible="false">
        <listOfReactants>
          <speciesReference species="T3" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="T2" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k_recover_3 </ci>
              <ci> T3 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="recover_2" reversible="false">
        <listOfReactants>
          <speciesReference species="T2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="T1" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> k_recover_2 </ci>
              <ci> T2 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="exit_U" reversible="false">
        <listOfReactants>
          <speciesReference species="U" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <cn> 0.0288 </cn>
              <ci> U </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="exit_I1" reversible="false">
        <listOfReactants>
          <speciesReference species="I1" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <cn> 0.0888 </cn>
              <ci> I1 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="exit_I2" reversible="false">
        <listOfReactants>
          <speciesReference species="I2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <cn> 0.1368 </cn>
              <ci> I2 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="exit_I3" reversible="false">
        <listOfReactants>
          <speciesReference species="I3" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <cn> 0.3108 </cn>
              <ci> I3 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="exit_T1" reversible="false">
        <listOfReactants>
          <speciesReference species="T1" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <cn> 0.0408 </cn>
              <ci> T1 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="exit_T2" reversible="false">
        <listOfReactants>
          <speciesReference species="T2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <cn> 0.0528 </cn>
              <ci> T2 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="exit_T3" reversible="false">
        <listOfReactants>
          <speciesReference species="T3" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <cn> 0.1752 </cn>
              <ci> T3 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
